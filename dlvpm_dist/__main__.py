from dlvpm_dist.cli import main

main()
