VERSION = 6
PATCHLEVEL = 12
SUBLEVEL = 0
EXTRAVERSION =

# A toy kernel with the part of kbuild's behaviour that the lab relies on.

ifndef in_objtree
$(MAKECMDGOALS): sub-make ; @:
sub-make:
	@$(MAKE) --no-print-directory -r -C $(O) -f ../Makefile in_objtree=1 $(MAKECMDGOALS)
else

VPATH := ..
KCONFIG_CONFIG ?= .config
KBUILD_KCONFIG ?= ../Kconfig
conf = awk -f ../scripts/conf.awk -v mode=$@ -v out=$(KCONFIG_CONFIG)

allnoconfig:
	@$(conf) -v given=$(KCONFIG_ALLCONFIG) $(KBUILD_KCONFIG)
olddefconfig:
	@$(conf) -v given=$(KCONFIG_CONFIG) $(KBUILD_KCONFIG)

ifeq ($(filter %config,$(MAKECMDGOALS)),)
include .config include/config/auto.conf ../Kbuild
-include $(wildcard */.*.cmd)

# One file for each option, touched only when its value changes.
include/config/auto.conf: .config
	@mkdir -p $(@D)
	@echo $(VERSION).$(PATCHLEVEL).$(SUBLEVEL)-toy > $(@D)/kernel.release
	@echo '$(CONFIG_FAST)' | cmp -s - $(@D)/FAST || echo '$(CONFIG_FAST)' > $(@D)/FAST
	@echo '# Written' > $@
kernel/speed.o: include/config/FAST
endif

%.o: %.c
	@echo '  CC      $@'
	@mkdir -p $(@D)
	@$(CC) $(KCFLAGS) $(if $(W),-Wall) $(if $(CONFIG_FAST),-DFAST) -g -I../include -MMD -MF $@.d -c $< -o $@
	@$(if $(C),$(CHECK) -I../include $<)
	@deps=$$(grep -o '[^ ]*\.h' $@.d); { \
		printf 'source_$@ := $<\n\ndeps_$@ := \\\n'; \
		for dep in $$deps; do printf '  %s \\\n' $$dep; done; \
		printf '\n$@: $$(deps_$@)\n$$(deps_$@):\n'; } > $(@D)/.$(@F).cmd

%.i: %.c
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS_KERNEL) -I../include -E $< -o $@

vmlinux.a: $(obj-y) .config ../Kbuild
	@rm -f $@; $(AR) cDPrST $@ $(obj-y)
vmlinux: vmlinux.a
	@echo '  LD      $@'
	@$(CC) -o $@ $(obj-y)

modules: $(obj-m)
	@for object in $^; do objcopy --add-section .modinfo=/dev/null $$object $${object%.o}.ko 2>/dev/null || cp $$object $${object%.o}.ko; echo $$object > $${object%.o}.mod; done
	@echo $^ > modules.order
headers:
	@mkdir -p usr/include; cp ../include/uapi/*.h usr/include
.: $(obj-y)
prepare:
.PHONY: . modules headers prepare
endif
