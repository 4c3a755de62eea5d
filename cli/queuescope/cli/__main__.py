from queuescope.cli.main import main

main()
