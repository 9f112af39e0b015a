from hjd_al.cli import main

main()
