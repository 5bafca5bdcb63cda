#include "client/verify/access/distribution.h"

#include "client/verify/access/order.h"
#include "client/verify/base/mix.h"
#include "common/base.h"

#include <math.h>

enum {
    NORMAL_TERMS = 12,
};

static double fraction(uint64_t random, uint64_t index)
{
    return mix_fraction(mix(random, index));
}

static uint64_t clamp(double index, uint64_t count)
{
    if (!(index > 0))
        return 0;
    return index < (double)count ? MIN((uint64_t)index, count - 1) : count - 1;
}

/* The integral of t^-theta from 1 to x, and its inverse. */

static double zipf_area(double x, double theta)
{
    return theta == 1 ? log(x) : expm1((1 - theta) * log(x)) / (1 - theta);
}

static double zipf_point(double area, double theta)
{
    return exp(theta == 1 ? area : log1p((1 - theta) * area) / (1 - theta));
}

/* Rank k, from 1, comes up in proportion to k^-theta. This is Hörmann and Derflinger's
 * rejection-inversion: the area under the curve from k - 1/2 to k + 1/2 is at least k^-theta, so
 * draw by area, and keep just that much of it. */
static uint64_t draw_zipf(double theta, uint64_t count, uint64_t random)
{
    double least = zipf_area(1.5, theta) - 1, most = zipf_area((double)count + 0.5, theta);

    for (uint64_t attempt = 0;; attempt++) {
        double area = least + fraction(random, attempt) * (most - least);
        uint64_t index = clamp(zipf_point(area, theta) - 0.5, count);
        double rank = (double)index + 1;
        if (area >= zipf_area(rank + 0.5, theta) - pow(rank, -theta))
            return index;
    }
}

/* The share h of the places gets the share 1 - h of the draws. */
static uint64_t draw_pareto(double h, uint64_t count, uint64_t random)
{
    return clamp((double)count * pow(fraction(random, 0), log(h) / log1p(-h)), count);
}

/* As fio has it: a bell whose standard deviation is a twelfth of the range, smeared evenly over
 * `percent` of the range, but at most half. */
static uint64_t draw_normal(double percent, uint64_t count, uint64_t random)
{
    double place = fmin(percent / 100, 0.5) * (fraction(random, NORMAL_TERMS) - 0.5);

    for (uint64_t term = 0; term < NORMAL_TERMS; term++)
        place += fraction(random, term) / NORMAL_TERMS;
    return clamp(place * (double)count, count);
}

/* Where a zone ends, given the sum of the sizes up to it. */
static uint64_t zone_end(const struct job_distribution *distribution,
                         const struct distribution_places *places, uint64_t sum)
{
    if (distribution->kind == JOB_ZONED_ABSOLUTE)
        return MIN(sum / places->spacing, places->count);
    return places->count / 100 * sum + places->count % 100 * sum / 100;
}

static uint64_t draw_zoned(const struct job_distribution *distribution,
                           const struct distribution_places *places, uint64_t random)
{
    const struct job_split *zones = &distribution->zones;
    uint64_t percent = mix(random, 0) % 100, before = 0;
    size_t zone = 0;

    for (; percent >= zones->percents[zone]; zone++) {
        percent -= zones->percents[zone];
        before += zones->sizes[zone];
    }
    uint64_t start = zone_end(distribution, places, before);
    uint64_t end = zone_end(distribution, places, before + zones->sizes[zone]);
    return MIN(start + mix(random, 1) % MAX(end - start, 1), places->count - 1);
}

uint64_t distribution_draw(const struct job_distribution *distribution,
                           const struct distribution_places *places, uint64_t random)
{
    uint64_t rank;

    switch (distribution->kind) {
    case JOB_UNIFORM:
        return random % places->count;
    case JOB_ZIPF:
        rank = draw_zipf(distribution->parameter, places->count, random);
        break;
    case JOB_PARETO:
        rank = draw_pareto(distribution->parameter, places->count, random);
        break;
    case JOB_NORMAL:
        rank = draw_normal(distribution->parameter, places->count, random);
        break;
    default:
        return draw_zoned(distribution, places, random);
    }
    /* As in fio, the popular places are scattered, and not side by side. */
    return order_shuffle(rank, places->count, places->key);
}
