from composite.cli.main import main

main(prog_name="composite")
