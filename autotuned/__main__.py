from autotuned.cli.main import main

main(prog_name="autotuned")
