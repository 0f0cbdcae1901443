from durable.bench.cli import main

main()
