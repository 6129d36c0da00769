"""The first lines of the kernel's reports, on each architecture, and their exceptions."""

import re
from typing import NamedTuple

from kpatch_lab.crash.traces import SYMBOL

HUNG_TASK, SOFT_LOCKUP, HARD_LOCKUP = "hung task", "soft lockup", "hard lockup"
RCU_STALL, WORKQUEUE_LOCKUP = "RCU stall", "BUG: workqueue lockup"
BUSY_NETDEV = "unregister_netdevice: waiting for DEV to become free"
LOCK_LEFT_HELD = "WARNING: lock held when returning to user space"
STALLS = (HUNG_TASK, SOFT_LOCKUP, HARD_LOCKUP, RCU_STALL, WORKQUEUE_LOCKUP, BUSY_NETDEV)


class Format(NamedTuple):
    start: str  # literal text
    rest: str = ""  # a pattern, whose group `kind` completes the kind
    kind: str | None = None  # if it is not `start`
    has_stack: bool = True
    needs_stack: bool = False  # without one, the line is only a notice


_SITE = r"(?P<site>[^\s:]+:\d+)"
_WORDS = r"(?P<kind>[A-Za-z_][A-Za-z_ >()/-]*?)(?: at | for | on |[^A-Za-z_ >()/-]|$)"
_SANITIZER = rf"(?P<kind>[\w-]+(?: [\w-]+)*?)(?::.*?)?(?: in (?:{SYMBOL})?| on | at |\s*$)"
_TRAP = r".*: [0-9a-f]{4} \["

# The first match wins.
FORMATS = (
    # WARN() and BUG()
    Format("WARNING: CPU: ", rf"\d(?:.*? at (?:{_SITE} ?)?(?:{SYMBOL})?)?", "WARNING"),
    Format("WARNING: ", rf"(?:(?:.* )?{_SITE} )?at {SYMBOL}(?=.*, CPU#|$)", "WARNING"),
    Format("WARNING: ", rf"(?:.* )?{_SITE} at .*, CPU#", "WARNING"),
    Format("kernel BUG at ", _SITE, "kernel BUG"),
    Format("Kernel BUG at ", r".* \[verbose debug info unavailable\]", "kernel BUG"),
    Format("Kernel panic - not syncing: ", r'(?P<kind>[^!:("]*)', "panic: "),
    # Faults. Any other is known by the line that die() prints.
    Format("BUG: kernel NULL pointer dereference", r",|\s*$"),
    Format("BUG: Kernel", "(?P<kind> NULL pointer dereference) (?:on|at) "),
    Format("BUG: Unable to handle kernel ", "(?P<kind>data access|instruction fetch)"),
    Format("BUG: unable to handle page fault", " for address"),
    Format("BUG: unable to handle kernel ", r"(?P<kind>[A-Za-z ]*?)(?: at\b|\s*$)"),
    Format("BUG: ", r"(?:\w+ )?stack guard page was hit", "BUG: stack guard page was hit"),
    Format(
        "Unable to handle kernel access to user memory without uaccess routines",
        " at virtual address 0{13}",  # to riscv, the first page is user memory like any other
        "Unable to handle kernel NULL pointer dereference",
    ),
    Format("Unable to handle kernel ", r"(?P<kind>[a-zA-Z -]+?)(?: at | in virtual |\s*$)"),
    Format("Unhandled fault", r": .* at 0x"),
    Format("general protection fault", _TRAP),
    Format("for non-canonical address ", _TRAP, "general protection fault"),
    Format("divide error", _TRAP),
    Format("stack segment", _TRAP),
    Format("PANIC: double fault", ", error_code", "double fault"),
    Format("PANIC: early exception ", kind="early exception"),
    Format("unchecked MSR access error: ", rf"(?:.*?\({SYMBOL})?", "unchecked MSR access"),
    # Sanitizers
    *(
        Format(f"BUG: {name}: ", _SANITIZER, f"{name}: ")
        for name in ("KASAN", "KCSAN", "KMSAN", "KFENCE")
    ),
    Format("UBSAN: ", rf"(?P<kind>[\w -]+) in {_SITE}"),
    # Memory and other objects
    Format("BUG ", r"\S+ \((?:Not tainted|Tainted: ).*?\): (?P<kind>[A-Za-z ]+)", ""),
    Format("BUG: Bad page ", "(?P<kind>state|map|cache) in process"),
    Format("BUG: Bad rss-counter state", has_stack=False),
    Format("BUG: non-zero ", r"(?P<kind>\w+) on freeing mm", has_stack=False),
    Format("BUG: mempool element poison mismatch"),
    Format("pagealloc: ", "(?P<kind>memory corruption|single bit error)"),
    Format("unreferenced object ", r"0x\w+ \(size", "memory leak"),
    Format("kmemleak: ", r"\d+ new suspected memory leaks", "memory leak", has_stack=False),
    Format("BUG: Dentry ", ".* still in use", "BUG: Dentry still in use", has_stack=False),
    Format("VFS: Busy inodes after unmount", has_stack=False),
    Format("VFS: Close: file count is 0", has_stack=False),
    # Contexts
    Format("BUG: sleeping function called from invalid context", r" at\b"),
    Format("BUG: scheduling ", "(?P<kind>while atomic|in a non-blocking section):"),
    Format("BUG: assuming ", "(?P<kind>(?:atomic|non migratable) context) at "),
    Format("BUG: using ", r"(?P<kind>\w+\(\) in preemptible) \["),
    Format("BUG: workqueue leaked ", "(?P<kind>atomic|lock or atomic)"),
    Format("irq ", r"\d+: nobody cared", "irq: nobody cared"),
    # Locks
    Format("WARNING: possible circular locking dependency detected"),
    Format("WARNING: possible recursive locking detected"),
    Format("WARNING: possible irq lock inversion dependency detected"),
    Format("WARNING: ", r"(?P<kind>[\w-]+-safe -> [\w-]+-unsafe lock order detected)"),
    Format("WARNING: inconsistent lock state"),
    Format("WARNING: bad unlock balance detected"),
    Format("WARNING: bad contention detected"),
    Format("WARNING: held lock freed"),
    Format(LOCK_LEFT_HELD),
    Format("WARNING: Nested lock was not taken"),
    Format("WARNING: chain_key collision"),
    Format("WARNING: suspicious RCU usage"),
    Format("WARNING: ", r".*/\d+ still has locks held", "WARNING: locks still held"),
    Format("INFO: trying to register non-static key", kind="non-static lockdep key"),
    Format("[ BUG: ", r".*/\d+ still has locks held", "WARNING: locks still held"),
    Format("[ BUG: ", r"(?P<kind>[A-Za-z ]+)!? \]", "BUG: "),
    Format("[ INFO: ", r"(?P<kind>[\w >-]+ (?:detected|lock state|RCU usage))\.? \]", "WARNING: "),
    Format("BUG: MAX_", r"(?P<kind>\w+ too low)"),
    Format("BUG: looking up invalid subclass"),
    Format("BUG: key ", r"\w+ has not been registered", "BUG: key has not been registered"),
    Format("BUG: ", r"(?P<kind>(?:spin|rw)lock [A-Za-z ]+?) on CPU#"),
    # Stalls
    Format("BUG: soft lockup", " - CPU#", SOFT_LOCKUP),
    Format("Watchdog detected hard LOCKUP", kind=HARD_LOCKUP),
    Format("INFO: task ", ".* (?:blocked (?:in I/O wait )?|can't die )for more than", HUNG_TASK),
    Format("INFO: task ", r"(?!.*:\d)", HUNG_TASK, needs_stack=True),  # a newline in its name
    Format("INFO: rcu_", r"\w+ (?:self-)?detected (?:expedited )?stall", RCU_STALL),
    Format(WORKQUEUE_LOCKUP, " - pool", has_stack=False),
    Format("unregister_netdevice: waiting for ", ".* to become free", BUSY_NETDEV, has_stack=False),
    Format("csd: Detected non-responsive CSD lock", kind="non-responsive CSD lock"),
    # The unwinders and the kernel's checks of itself
    Format("WARNING: kernel stack ", "(?P<kind>regs|frame pointer) at ", has_stack=False),
    Format("WARNING: stack recursion", " on stack type", has_stack=False),
    Format(
        "WARNING: ",
        r"(?P<kind>can't (?:access|dereference) (?:iret )?registers|missing \w+ value"
        r"|stack going in the wrong direction|unknown (?:[SB]P base reg|\.orc_unwind entry type))"
        r".* (?:at|for ip) ",
        has_stack=False,
    ),
    Format("WARNING: WARNING: ", r"(?P<kind>.*orc_unwind table|bad lookup)", "WARNING: ", False),
    Format("BUG: ", r" *\d+ (?P<kind>unexpected failures) \(out of", has_stack=False),
    Format("BUG: arch topology borken", has_stack=False),
    Format("BUG: Function graph tracer hang", has_stack=False),
    # Drivers, firmware checks and boot loaders use these words for mere notices.
    Format("BUG: ", _WORDS, needs_stack=True),
    Format("WARNING: ", _WORDS, needs_stack=True),
    Format("BUG at ", _SITE, "BUG", needs_stack=True),
)

# Lines that are no report, even if a stack follows.
EXCEPTIONS = re.compile(
    r"---\[ end |WARNING: (?:[Tt]he mand mount option|fbcon: |workqueue cpumask|See https:"
    r"|kernel not compiled with|Unprivileged eBPF|Reset corrupted AGFL)"
    r"|\): kasan: bad access detected"  # a detail of the KASAN report above it
)
# These print a stack on a sound kernel, which says nothing about a notice above them.
HARMLESS_DUMPS = re.compile(
    r"invoked oom-killer|page allocation failure|vmalloc error|FAULT_INJECTION|sysrq: "
    r"|NMI backtrace"
)
