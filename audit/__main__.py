from audit.cli.start import program

program()
