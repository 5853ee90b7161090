from querymill.cli import main

main()
