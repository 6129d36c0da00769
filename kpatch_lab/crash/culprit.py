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
    r"dump_(stack|backtrace)\w*|show_stack|(ubsan|kasan|hwasan|kfence|lockdep|sanitizer_cov)\w*",
    r"check_(region_inline|memory_region\w*|kcov_mode)|write_comp_data|memory_is_poisoned\w*",
    r"mem(cpy|set|move|cmp|chr)(_orig|_erms)?|str(n?len|n?cmp|[nls]?cpy|n?cat|r?chr)",
    r"pi_(mem|str)\w+|rep_(movs|stos)_alternative",
    # Locking and waiting
    r"(rt_)?mutex_(lock|unlock|slowlock|optimistic_spin|spin_on_owner)\w*|osq_lock|ww_mutex_lock\w*",
    r"(do_)?raw_(spin|read|write)_\w+|(native_|pv_)?queued_\w+_slowpath|arch_spin_\w+",
    r"(down|up)(_(read|write|trylock|common|killable|interruptible|timeout)\w*)?|rwsem_\w+",
    r"switch_to\w*|finish_task_switch|(io_|preempt_|rt_mutex_)?schedule\w*|cond_resched\w*",
    r"(do_)?wait_for_(common|completion)\w*|msleep\w*|usleep_range\w*",
    r"bit_wait\w*|(out_of_line_)?wait_on_bit\w*",
    r"(rt_)?mutex_trylock|lock_(is_held_type|sync|downgrade)|(re)?acquire_held_locks|local_bh_enable\w*",
    r"rcu_(read_(un)?lock\w*|note_context_switch)|synchronize_s?rcu\w*|wait_rcu_gp|call_rcu\w*",
    r"wake_up(_common\w*|_process)?|try_to_wake_up|complete(_all)?|(prepare_to|finish)_wait(_event)?",
    # Allocators
    r"(do_)?kv?(m|z|c|re)alloc(_(node|array|large|trace|cache|track|noprof)\w*)?|kv?free(_sensitive)?",
    r"kmem_cache_(alloc|free|destroy|shutdown)\w*|slab_(alloc|free|pre_alloc|post_alloc|err|bug)\w*",
    r"check_(slab|page)_allocation|poison_slab_object|free_large_kmalloc|kvfree_call_rcu|kfree_const",
    r"(alloc|free)_(debug_processing|to_partial_list)|check_(object|bytes_and_report)|object_err",
    r"k(strn?|mem)dup(_nul|_const)?(_noprof)?|v?memdup_user(_nul)?|kv?asprintf|kmemleak_alloc\w*",
    r"v[mz]alloc(_(node|user|noprof)\w*)?|vfree|vunmap|remove_vm_area|might_alloc|fs_reclaim_\w+",
    r"(alloc|prepare_alloc|get_free|free)_(frozen_)?pages(_(noprof|mpol|node|slow|ok|prep)\w*)?",
    r"free_unref_(page(_prepare)?|folios)|get_zeroed_page\w*",
    # Timers and work items, and the checks of their lifetimes
    r"debug_(print_object|object_\w+|check_no_\w+|assert_init)|lookup_object_or_alloc",
    r"(mod|add|del|try_to_del|init)_timer(_(sync|on|key))?|lock_timer_base|(timer|work)_fixup_\w+",
    r"timer_(delete|shutdown|init_key)(_sync)?|hrtimer_(init|setup|start_range_ns|(try_to_)?cancel)",
    r"(queue|mod|cancel|flush|start_flush|init)_(delayed_)?work(_(on|sync|timer))?",
    r"(flush|drain|destroy)_workqueue|touch_(wq|work)_lockdep_map|(try_to|work)_grab_pending",
    # Copying and printing
    r"(inline_)?copy_(from|to)_user|strn(cpy_from|len)_user|(sized_)?strscpy|strl?n?(cat|str)",
    r"check_(object_size|heap_object)|copy_overflow|usercopy_\w+|fortify_\w+",
    r"v?s(c?n)?printf|string(_nocheck)?|v?printk(_(store|emit|default))?|seq_(v?printf|puts|write)",
    r"sysfs_emit(_at)?|rust_helper_BUG|R\w*(rust_begin_unwind|4core9panicking\w*)",
    r"copy_(from|to)_iter|v?printk_func|(dev_)?v?printk_emit|atomic_dec_and_lock\w*|nmi_panic",
    # Checks of what the caller passed
    r"refcount_\w+|list_\w+_valid\w*|skb_(warn_bad\w*|panic|put|push)|spin_(bug|dump)|rwlock_bug",
    r"check_preemption_disabled|this_cpu_preempt_check|debug_smp_processor_id",
    # What any busy loop may be caught in
    r"(const_|[nu])?u?delay(_tsc|_loop|_halt\w*)?|ktime_get\w*|read_tsc|arch_counter_\w+",
    r"preempt_count_(add|sub)|trace_hardirqs_\w+|x86_(return|indirect)_thunk\w*|fentry__",
)
_INTERRUPT = _names(
    r"asm_sysvec_\w+|asm_common_interrupt|el1h_64_irq|(ext|io)_int_handler|decrementer_common\w*"
)
_IDLE = _names(
    r"(default|cpu_do|arch_cpu|psw|mwait|intel|poll|do|amd_e400)_idle\w*|\w*safe_halt|acpi_idle_\w+"
)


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
        if not _HELPER.fullmatch(name):
            return at
    return None
