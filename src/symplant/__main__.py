from symplant.cli.main import main

main()
