"""A training loop with no framework. Each kind of step takes 0.8 s in all, on a line of its own."""

import concurrent.futures
import os
import queue
import subprocess
import threading
import time

batches = queue.Queue()


def load():
    time.sleep(0.8)
    batches.put("A-VALUE-IN-MEMORY")


def save_checkpoint():
    time.sleep(0.4)  # checkpoint


def scribble(name, seconds):
    file, end = os.open(name, os.O_WRONLY | os.O_CREAT), time.monotonic() + seconds
    while time.monotonic() < end:
        [os.pwrite(file, b"x", 10) for _ in range(10)]  # small writes


time.sleep(0.5)
threading.Thread(target=load).start()
batch = batches.get()  # queue
save_checkpoint()
with concurrent.futures.ThreadPoolExecutor() as pool:
    pool.submit(time.sleep, 0.4).result()
save_checkpoint()
subprocess.Popen(["sleep", "0.4"], stdout=subprocess.PIPE).stdout.read()
scribble("out", 1.2)
