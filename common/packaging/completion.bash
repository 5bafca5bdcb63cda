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
    *)
        if [[ $current == -* ]]; then
            _ninepin_offer "$(_ninepin_options "$program")" "$current"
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
