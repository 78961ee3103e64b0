"""Runs a command, but stops it for three quarters of the time: throttle.py COMMAND..."""

import signal
import subprocess
import sys
import time

process = subprocess.Popen(sys.argv[1:], close_fds=False)  # a rank needs its launcher's socket
while process.poll() is None:
    time.sleep(0.025)
    process.send_signal(signal.SIGSTOP)
    time.sleep(0.075)
    process.send_signal(signal.SIGCONT)
sys.exit(process.returncode)
