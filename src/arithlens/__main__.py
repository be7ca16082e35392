from arithlens.cli.main import probe

if __name__ == "__main__":
    probe(prog_name="probe")
