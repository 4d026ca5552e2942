from tgsweep.cli import app

app()
