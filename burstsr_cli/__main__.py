from burstsr_cli.main import main

main()
