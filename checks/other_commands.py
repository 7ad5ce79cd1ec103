"""The findings that `fix`, `restore`, `explain` and `burn-in` report. No check can, from a snapshot alone."""

from doctor.model.finding import Kind

COMMAND_FAILED = Kind(
    id="command-failed",
    title="The command given to `doctor fix` fails",
    explanation="`doctor fix -- COMMAND` ran the command, and it ended with an error. Runs under other versions "
    "show whether a package is at fault, or the program itself.",
    example="`python train.py` fails: ImportError: cannot import name 'simps' from 'scipy.integrate'",
    cure="`doctor fix -- COMMAND` searches for versions under which it passes. A bug in the program changes nothing.",
)
ENVIRONMENT_DIFFERS = Kind(
    id="environment-differs",
    title="The environment differs from the state that it should have",
    explanation="`doctor restore` compared the installed packages with an earlier time, a snapshot or a lock. It is an "
    "error where they cannot be restored.",
    example="The environment differs from the versions of 2024-01-31 14:02: numpy and pandas.",
    cure="`doctor restore` installs and removes just those packages.",
)
HARMLESS_MESSAGE = Kind(
    id="harmless-message",
    title="A message in a log looks alarming, and is no failure",
    explanation='Such as TensorFlow\'s "Unable to register cuDNN factory", TF-TRT and NUMA lines.',
    example="These notes from XLA and its logging library are harmless.",
    cure="None is needed. Do not reinstall CUDA or the driver for it.",
)

PROGRAM_FAILED = Kind(
    id="program-failed",
    title="A log shows a failure, and does not prove a fault of the environment",
    explanation="A traceback is an error, and only a run under other versions can show whether they are its cause. It "
    "is information where the message names a cause outside the environment, such as running out of memory or tensors "
    "of the wrong shape, and for a line with no traceback.",
    example="The GPU ran out of memory.",
    cure="Follow the remedy. `doctor fix -- COMMAND` shows whether other versions help.",
)

BUILD_FAILED = Kind(
    id="build-failed",
    title="A log shows that an installer failed to build a package from source",
    explanation="pip and uv build a release that has no wheel for this Python, in an environment of its own. An "
    "import that fails there says nothing about your installed packages.",
    example="The installer failed to build a package from source. The package is clip.",
    cure="Take a release that has a wheel, or give the build what it imports and pass `--no-build-isolation`.",
)
BURN_IN_FAILED = Kind(
    id="burn-in-failed",
    title="A card failed under load",
    explanation="During `doctor burn-in` a card computed a wrong number, lost data, reached its thermal limit, or had "
    "an uncorrected ECC error or an Xid error; or its workload raised an error, crashed or hung.",
    example="GPU 1 (NVIDIA GeForce RTX 4090) gives wrong results: the same matrix product gave 3 different numbers.",
    cure="Undo any overclocking, and check the card's seat, power cables and cooling. If it fails again, send the "
    "report to its vendor.",
)
BURN_IN_SLOW = Kind(
    id="burn-in-slow",
    title="A card is slower than it should be",
    explanation="A figure of `doctor burn-in` is below its reference: what others have measured on that model, the "
    "peak of the card's memory, the machine's best card of that model, or the same card working alone.",
    example="GPU 2 (NVIDIA H200) is slow: 402 TFLOP/s in sustained matrix products, 59% of GPU 0.",
    cure="The evidence has the card's clock, power and temperature. Check its power limit, cooling and power supply.",
)
BURN_IN_STRAINED = Kind(
    id="burn-in-strained",
    title="A card computed correctly, but under strain",
    explanation="During `doctor burn-in` heat or the power brake lowered the card's clocks, ECC had to correct its "
    "memory, or its PCIe link had to repeat many packets.",
    example="GPU 0 (NVIDIA RTX A6000) is under strain: heat lowered its clocks in 40% of the readings.",
    cure="Check the cooling, the power supply or the riser, as the finding says.",
)
BURN_IN_INCOMPLETE = Kind(
    id="burn-in-incomplete",
    title="A card was not tested",
    explanation="`doctor burn-in` needs an NVIDIA card that no other process uses, and a CUDA build of PyTorch. What "
    "has not run has not passed, so this is an error.",
    example="GPU 0 (NVIDIA H200) was not tested: python (process 4711) is using it.",
    cure="Remove the obstacle, or choose the cards to test with CUDA_VISIBLE_DEVICES.",
)
