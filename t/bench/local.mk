EXTRA_DIST += t/bench/report.py
