# shellcheck shell=bash
# Completion for all of Ninepin's programs. The options come from each program's --help.

_ninepin_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

# The long options in the first column of --help.
_ninepin_options() {
    "$1" --help 2>/dev/null | sed -nE '/^Examples/q; s/^ +(-([^ ]| [^ ])*).*/\1/p' |
        grep -oE -- '--[a-z][a-z0-9_-]*'
}

# The hosts of the user's ssh configuration, as [USER@]HOST:.
_ninepin_offer_hosts() {
    local user=${1%"${1##*@}"} host words

    while read -ra words; do
        [[ ${words[0],,} == host ]] || continue
        for host in "${words[@]:1}"; do
            [[ $host == *[^[:alnum:]._-]* || $user$host != "$1"* ]] || COMPREPLY+=("$user$host:")
        done
    done < <(tr -d '\r' 2>/dev/null <~/.ssh/config)
    ((${#COMPREPLY[@]} == 0)) || compopt -o nospace 2>/dev/null
}

# The last of a list of mount options. Their names are in the first column of --help.
_ninepin_offer_mount_options() {
    local names

    names=$("$1" --help 2>/dev/null |
        sed -nE '/^Mount options/,/^Examples/s/^  ([[:alpha:]_]+=?).*/\1/p')
    mapfile -t COMPREPLY < <(compgen -P "${2%"${2##*,}"}" -W "$names" -- "${2##*,}")
    compopt -o nospace 2>/dev/null
}

_ninepin() {
    local program=${1/#\~\//$HOME/} current=$2 previous=$3 word

    COMPREPLY=()
    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
    case $previous in
    --payload) _ninepin_offer 'auto inline separate' "$current" ;;
    --rw) _ninepin_offer 'write read randwrite randread rw randrw' "$current" ;;
    --ioengine) _ninepin_offer 'psync sync pvsync pvsync2 libaio io_uring posixaio null' "$current" ;;
    --workload) _ninepin_offer 'blocks files coherence' "$current" ;;
    --output-format) _ninepin_offer 'normal json' "$current" ;;
    --cache) _ninepin_offer 'auto fast never always' "$current" ;;
    --socket-group) mapfile -t COMPREPLY < <(compgen -g -- "$current") ;;
    --squash) mapfile -t COMPREPLY < <(compgen -u -- "$current") ;;
    --server) _ninepin_offer_hosts "$current" ;;
    *)
        if [[ $current == -* ]]; then
            _ninepin_offer "$(_ninepin_options "$program")" "$current"
        elif [[ ${program##*/} == ninepin-mount && $previous == -o ]]; then
            _ninepin_offer_mount_options "$program" "$current"
        elif [[ $current == *@* ||
            -n $current && ${previous##*/} == @(ninepin-mount|ls|stat|cat|get|put|kmount) ]]; then
            _ninepin_offer_hosts "$current"
        elif [[ ${program##*/} == ninepin ]]; then
            for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
                [[ $word != @(ls|stat|cat|get|put|top|exports|disconnect|kmount) ]] || return 0
            done
            _ninepin_offer 'ls stat cat get put top exports disconnect kmount' "$current"
        fi
        ;;
    esac
}

complete -o default -F _ninepin ninepind ninepin ninepin-{mount,notify,verify,virtiofsd}
