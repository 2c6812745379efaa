_burstsr_completion() {
    local IFS=$'
'
    COMPREPLY=( $( env COMP_WORDS="${COMP_WORDS[*]}" \
                   COMP_CWORD=$COMP_CWORD \
                   _BURSTSR_COMPLETE=complete_bash $1 ) )
    return 0
}

complete -o default -F _burstsr_completion burstsr

# Made by tools/generate.py; `make generated` brings it up to date.
