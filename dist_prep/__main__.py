from dist_prep.cli.main import main

main()
