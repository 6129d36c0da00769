"""Which function of a stack is to blame: not the one that reports, waits or merely helps."""

import re
from collections.abc import Sequence


def _names(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"_*(?:{'|'.join(patterns)})")


# Where the code at fault entered the code that reports. What lies above varies with the version.
_DETECTOR = _names(
    r"kasan_(report\w*|check_range)|asan_\w+|ubsan_handle_\w+|lock_(acquire|release)|v?panic",
    r"might_(sleep|resched|fault)|schedule|bad_page|lockdep_rcu_suspicious",
)
_LIKELY_REPORTING = _names(
    r"(dump|show|print|check|lock|mark|validate|warn|report|handle|register_lock|assign_lock)\w*"
)
_HELPER = _names(
    _DETECTOR.pattern,
    r"dump_(stack|backtrace)\w*|show_stack|(ubsan|kasan|kfence|lockdep|sanitizer_cov)\w*",
    r"check_(region_inline|memory_region\w*|kcov_mode)|write_comp_data|memory_is_poisoned\w*",
    r"mem(cpy|set|move|cmp|chr)(_orig|_erms)?|str(n?len|n?cmp|[nls]?cpy|n?cat|r?chr)",
    r"pi_(mem|str)\w+|rep_(movs|stos)_alternative",
    # Locking and waiting
    r"(rt_)?mutex_(lock|unlock|slowlock|optimistic_spin|spin_on_owner)\w*|osq_lock|ww_mutex_lock\w*",
    r"(do_)?raw_(spin|read|write)_\w+|(native_|pv_)?queued_\w+_slowpath|arch_spin_\w+",
    r"(down|up)(_(read|write|common|killable|interruptible|timeout)\w*)?|rwsem_\w+",
    r"switch_to\w*|finish_task_switch|(io_|preempt_|rt_mutex_)?schedule\w*|cond_resched\w*",
    r"(do_)?wait_for_(common|completion)\w*|msleep\w*|usleep_range\w*",
    # What any busy loop may be caught in
    r"(const_|[nu])?u?delay(_tsc|_loop|_halt\w*)?|ktime_get\w*|read_tsc|arch_counter_\w+",
    r"preempt_count_(add|sub)|trace_hardirqs_\w+|x86_(return|indirect)_thunk\w*|fentry__",
)
# These warn of their callers' faults, so all such faults share one function and one line.
_ON_BEHALF = _names(
    r"(refcount_|list_\w+_valid|debug_(print_)?object|local_bh_enable|lockdep_"
    r"|lock_(release|acquire|downgrade)|fortify_|copy_overflow|skb_warn_bad|usercopy_)\w*"
)
_INTERRUPT = _names(r"asm_sysvec_\w+|asm_common_interrupt|el1h_64_irq|(ext|io)_int_handler")
_IDLE = _names(
    r"(default|cpu_do|arch_cpu|psw|mwait|intel|poll|do|amd_e400)_idle\w*|\w*safe_halt|acpi_idle_\w+"
)


def acts_on_behalf(function: str) -> bool:
    return bool(_ON_BEHALF.fullmatch(function))


def is_idle(function: str) -> bool:
    return bool(_IDLE.fullmatch(function))


def after_the_interrupt(functions: Sequence[str]) -> int:
    """Where the stack goes on that a timer interrupted, or 0."""
    return next((at + 1 for at, name in enumerate(functions) if _INTERRUPT.fullmatch(name)), 0)


def culprit(functions: Sequence[str]) -> int | None:
    """Its place in `functions`, which start with the innermost."""
    start = 0
    if functions and re.fullmatch(r"dump_\w+|show_stack", functions[0]):
        detectors = (at for at, name in enumerate(functions[:12]) if _DETECTOR.fullmatch(name))
        others = (at for at, name in enumerate(functions) if not _LIKELY_REPORTING.fullmatch(name))
        start = next(detectors, None) or next(others, 0)
    for at, name in enumerate(functions[start:], start):
        if not _HELPER.fullmatch(name) and not acts_on_behalf(name):
            return at
    return None
