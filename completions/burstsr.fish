function __burstsr_ask
    set --local line (commandline --current-process --cut-at-cursor)
    set --global __burstsr_words (env _BURSTSR_COMPLETE=complete_fish _TYPER_COMPLETE_FISH_ACTION=get-args \
        _TYPER_COMPLETE_ARGS="$line" burstsr)
    test -n "$__burstsr_words[1]"
end

complete --command burstsr --condition __burstsr_ask --no-files --arguments '$__burstsr_words'

# Made by tools/generate.py; `make generated` brings it up to date.
