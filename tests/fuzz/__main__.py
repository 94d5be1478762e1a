"""Fuzz the readers for a while, under limits on memory and on the time for one input (Linux).

    PYTHONPATH=tests NUMBA_BOUNDSCHECK=1 python -m fuzz --seconds 120 [TARGET...]

`--first N --seconds 0` repeats the input N. The bounds check turns a kernel's stray index into a fault.
"""

import argparse
import faulthandler
import itertools
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from fuzz.cases import is_accepted
from fuzz.targets import INPUT, TARGETS

from symplant.base.first_run import compilation


class TooSlow(BaseException):
    pass


def give_up(*_):
    if not compilation.depth:
        raise TooSlow


def outcome_of(target, case, patience):
    """Accepted, refused, or the fault and the line of symplant at which it arose."""
    Path("running").write_text(f"{target} {case}\n")  # all that is left after a crash
    faulthandler.dump_traceback_later(60 * patience, exit=True)  # for a kernel, which sees no signal
    signal.setitimer(signal.ITIMER_PROF, patience, patience)
    try:
        return "accepted" if is_accepted(target, case) else "refused"
    except (Exception, TooSlow) as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if "symplant" in Path(frame.filename).parts][-1:] or frames[-1:]
        outcome = f"{type(error).__name__} at {'/'.join(Path(last[0].filename).parts[-2:])}:{last[0].lineno}"
        if not (kept := Path(f"{target} {outcome.replace('/', '.')}")).exists():
            INPUT.replace(kept)
            print(f"{target} {case}: {outcome}: {str(error)[:200]!a}", flush=True)
        return outcome
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=120, help="for each target")
    parser.add_argument("--first", type=int, default=0, help="the number of the first input")
    parser.add_argument("--patience", type=float, default=10, help="seconds of processor time for one input")
    parser.add_argument("--gigabytes", type=float, default=4, help="of address space")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()}")
    resource.setrlimit(resource.RLIMIT_AS, (int(arguments.gigabytes * 1e9),) * 2)
    signal.signal(signal.SIGPROF, give_up)
    faulthandler.enable()
    os.chdir(tempfile.mkdtemp(prefix="symplant-fuzz-"))
    print(f"inputs that fail are kept in {Path.cwd()}")
    faults = 0
    for target in arguments.targets or TARGETS:
        outcomes, end, used = Counter(), time.monotonic() + arguments.seconds, time.process_time()
        for case in itertools.count(arguments.first):
            outcomes[outcome_of(target, case, arguments.patience)] += 1
            if time.monotonic() > end:
                break
        faults += outcomes.total() - outcomes["accepted"] - outcomes["refused"]
        used = time.process_time() - used
        print(f"{target}: {outcomes.total()} inputs in {used:.0f} s of processor time, {dict(outcomes)}", flush=True)
    sys.exit(faults > 0)


main()
