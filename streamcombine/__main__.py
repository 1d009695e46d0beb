from streamcombine.cli import main

main()
