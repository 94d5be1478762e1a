"""Swinging up and balancing a pole on a cart. Usage: python control_cart_pole.py [METHOD] [SEEDS]"""

import sys
import time
import tomllib

import symplant
from symplant.systems.cart_pole import BALANCING, cart_pole


def main(method="value", seeds="3"):
    for seed in range(int(seeds)):
        cpu = time.process_time()
        policy = symplant.design_controller(cart_pole(), tomllib.loads(BALANCING), method, seed)
        print(f"{method}, seed {seed}: {policy.parameters} parameters, {time.process_time() - cpu:.0f} CPU s")
        print("  from hanging:", policy.evaluate(starts=[0, 0, 0, 0]).to_dict())
        print("  from a grid: ", policy.evaluate().to_dict(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
