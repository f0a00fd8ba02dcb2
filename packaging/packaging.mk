# Installing and packaging. Included by the Makefile.

# A private PREFIX keeps everything inside it.
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX:%/=%)),,$(PREFIX))/etc
DATADIR ?= $(PREFIX)/share
LIBEXECDIR ?= $(PREFIX)/libexec
DOCDIR ?= $(DATADIR)/doc/rcap
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d
# Wireshark looks under libexec from 4.6 on, and before that among the system's libraries. It is
# the distribution's, so it does not look in /usr/local.
WIRESHARK_PREFIX = $(if $(filter /usr/local,$(PREFIX:%/=%)),/usr,$(PREFIX))
SYSTEM_LIB = $(or $(addprefix lib/,$(shell $(CC) -print-multiarch 2>/dev/null)),lib64)
EXTCAPDIRS ?= $(foreach folder,libexec $(SYSTEM_LIB),$(WIRESHARK_PREFIX)/$(folder)/wireshark/extcap)

EXTCAPS = rcap-extcap rcap-ssh
MAN_PAGES = rcap.8 rcap.rules.5
TOP_PAGES = README.md LICENSE $(wildcard CHANGELOG.md)
MANUAL = $(TOP_PAGES) $(wildcard docs/*.md docs/*.svg)
EXAMPLES = $(notdir $(wildcard etc/*.rules etc/*.txt etc/*.yml etc/*.env))
RULES_FILE = $(DESTDIR)$(SYSCONFDIR)/rcap/rcap.rules
SHIP_FILE = $(DESTDIR)$(SYSCONFDIR)/rcap/ship.env

# The pages are installed in one directory, and their links must follow what they lead to.
MANUAL_LINKS = -e 's,\]\((docs/|\.\./)([^/)]+)\),](\2),g' \
	-e 's,\]\((\.\./)?etc/ship-rclone\.sh,]($(LIBEXECDIR)/rcap/ship-rclone,g' \
	-e 's,\]\((\.\./)?etc([/)]),]($(DATADIR)/rcap\2,g' \
	-e 's,\[([^]]+)\]\((rcap[a-z.-]*)\.([58])\),\1 (`man \3 \2`),g'

UNIT_PATHS = -e 's|/usr/bin/|$(BINDIR)/|' -e 's|/etc/rcap/|$(SYSCONFDIR)/rcap/|'
# The template is the same unit, with the instance's name in whatever is its own.
UNIT_TEMPLATE = -e '/^Exec/s|rcap\.rules|%i.rules|' -e 's|^Description=.*|& for %i.rules|' \
	-e 's|/run/rcap|&-%i|' -e 's|/var/lib/rcap|&-%i|' -e 's|Directory=rcap|&-%i|'
# An instance of the shipper is a recorder of its own name, and may have settings of its own.
SHIP_TEMPLATE = -e 's|^Description=.*|& of rcap@%i|' -e 's|^After=rcap|&@%i|' \
	-e 's|/var/lib/rcap|&-%i|' -e '/^ExecStart/s|--clickhouse|--name %H-%i &|' \
	-e '/^EnvironmentFile/{p;s|=|=-|;s|ship\.env|ship-%i.env|}'

install: install-rcap install-rcap-fleet

install-rcap: $B/rcap
	install -D -m 755 $B/rcap "$(DESTDIR)$(BINDIR)/rcap"
	install -D -m 755 etc/ship-rclone.sh "$(DESTDIR)$(LIBEXECDIR)/rcap/ship-rclone"
	install -m 755 packaging/wireshark/rcap-ssh.sh "$(DESTDIR)$(LIBEXECDIR)/rcap/rcap-ssh"
	sed 's|/usr/bin/rcap|"$(BINDIR)/rcap"|' packaging/wireshark/rcap-extcap.sh \
		>"$(DESTDIR)$(LIBEXECDIR)/rcap/rcap-extcap"
	chmod 755 "$(DESTDIR)$(LIBEXECDIR)/rcap/rcap-extcap"
	for folder in $(EXTCAPDIRS); do \
		install -d "$(DESTDIR)$$folder" && \
		ln -sfr $(foreach name,$(EXTCAPS),"$(DESTDIR)$(LIBEXECDIR)/rcap/$(name)") \
			"$(DESTDIR)$$folder" || exit; \
	done
	for page in $(MAN_PAGES); do \
		install -D -m 644 docs/$$page "$(DESTDIR)$(MANDIR)/man$${page##*.}/$$page" || exit; \
	done
	install -d "$(DESTDIR)$(DOCDIR)"
	for page in $(MANUAL); do \
		installed="$(DESTDIR)$(DOCDIR)/$${page##*/}"; \
		sed -E $(MANUAL_LINKS) $$page >"$$installed" && chmod 644 "$$installed" || exit; \
	done
	install -d "$(DESTDIR)$(DATADIR)/rcap"
	install -m 644 $(addprefix etc/,$(EXAMPLES)) "$(DESTDIR)$(DATADIR)/rcap"
	install -D -m 644 packaging/completion.bash \
		"$(DESTDIR)$(DATADIR)/bash-completion/completions/rcap"
	install -D -m 644 packaging/rcap.sysusers "$(DESTDIR)$(SYSUSERSDIR)/rcap.conf"
	install -D -m 644 packaging/rcap-modules.service "$(DESTDIR)$(UNITDIR)/rcap-modules.service"
	sed $(UNIT_PATHS) packaging/rcap.service >"$(DESTDIR)$(UNITDIR)/rcap.service"
	sed $(UNIT_TEMPLATE) $(UNIT_PATHS) packaging/rcap.service >"$(DESTDIR)$(UNITDIR)/rcap@.service"
	chmod 644 "$(DESTDIR)$(UNITDIR)/rcap.service" "$(DESTDIR)$(UNITDIR)/rcap@.service"
	test -e "$(RULES_FILE)" || install -D -m 644 etc/rcap.rules "$(RULES_FILE)"

install-rcap-fleet: $B/rcap-fleet
	install -D -m 755 $B/rcap-fleet "$(DESTDIR)$(BINDIR)/rcap-fleet"
	install -D -m 644 docs/rcap-fleet.8 "$(DESTDIR)$(MANDIR)/man8/rcap-fleet.8"
	install -D -m 644 packaging/rcap-fleet.sysusers "$(DESTDIR)$(SYSUSERSDIR)/rcap-fleet.conf"
	install -d "$(DESTDIR)$(UNITDIR)"
	sed $(UNIT_PATHS) packaging/rcap-ship.service >"$(DESTDIR)$(UNITDIR)/rcap-ship.service"
	sed $(SHIP_TEMPLATE) $(UNIT_PATHS) packaging/rcap-ship.service \
		>"$(DESTDIR)$(UNITDIR)/rcap-ship@.service"
	chmod 644 "$(DESTDIR)$(UNITDIR)/rcap-ship.service" "$(DESTDIR)$(UNITDIR)/rcap-ship@.service"
	test -e "$(SHIP_FILE)" || install -D -m 600 etc/ship.env "$(SHIP_FILE)"

# Edited settings stay, as do the recordings and their owner.
uninstall:
	for file in "$(RULES_FILE)" "$(SHIP_FILE)"; do \
		! cmp -s "$(DESTDIR)$(DATADIR)/rcap/$${file##*/}" "$$file" || rm "$$file" || exit; \
	done
	rm -f "$(DESTDIR)$(BINDIR)/rcap-fleet" "$(DESTDIR)$(MANDIR)/man8/rcap-fleet.8" \
		"$(DESTDIR)$(SYSUSERSDIR)/rcap-fleet.conf" \
		"$(DESTDIR)$(UNITDIR)/rcap-ship.service" "$(DESTDIR)$(UNITDIR)/rcap-ship@.service"
	rm -f "$(DESTDIR)$(BINDIR)/rcap" "$(DESTDIR)$(LIBEXECDIR)/rcap/ship-rclone" \
		$(foreach name,$(EXTCAPS),"$(DESTDIR)$(LIBEXECDIR)/rcap/$(name)" \
			$(foreach folder,$(EXTCAPDIRS),"$(DESTDIR)$(folder)/$(name)")) \
		$(foreach page,$(MAN_PAGES),"$(DESTDIR)$(MANDIR)/man$(subst .,,$(suffix $(page)))/$(page)") \
		$(foreach page,$(notdir $(MANUAL)),"$(DESTDIR)$(DOCDIR)/$(page)") \
		$(foreach example,$(EXAMPLES),"$(DESTDIR)$(DATADIR)/rcap/$(example)") \
		"$(DESTDIR)$(DATADIR)/bash-completion/completions/rcap" \
		"$(DESTDIR)$(SYSUSERSDIR)/rcap.conf" "$(DESTDIR)$(UNITDIR)/rcap-modules.service" \
		"$(DESTDIR)$(UNITDIR)/rcap.service" "$(DESTDIR)$(UNITDIR)/rcap@.service"
	for own in "$(LIBEXECDIR)/rcap" "$(DATADIR)/rcap" "$(SYSCONFDIR)/rcap" "$(DOCDIR)"; do \
		own="$(DESTDIR)$$own"; \
		test ! -d "$$own" || rmdir --ignore-fail-on-non-empty "$$own" || exit; \
	done

TARBALL = $B/rcap-$(VERSION).tar.gz
DIST_FILES = $(sort $(shell find Makefile $(TOP_PAGES) pytest.ini .ci .clang-* .flake8 \
	$(LAYERS) cli fleet docs etc packaging tests -type f ! -path '*/__pycache__/*'))

dist: $(TARBALL)

$(TARBALL): $(DIST_FILES)
	@mkdir -p $(@D)
	@tar -czf $@ --owner=0 --group=0 --mode=go=rX --transform 's|^|rcap-$(VERSION)/|' $^

# A package's own make must inherit none of this one's variables.
ISOLATED = env -i PATH="$$PATH" HOME="$$HOME" LC_ALL=C.UTF-8
# Debian's packages are not in rpm's database.
RPMBUILD = $(ISOLATED) rpmbuild --quiet $(if $(wildcard /etc/debian_version),--nodeps) \
	--define "_topdir $(abspath $B)/rpmbuild" --define "_sourcedir $(abspath $B)/rpmbuild" \
	--define "_srcrpmdir $(abspath $B)" --define "_rpmdir $(abspath $B)" \
	--define '_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm'

rpm:
	@$(INSTALL_DEPS) build rpm
	@$(SUBMAKE) rpms
	@ls $B/rcap-*.rpm

rpms: $B/obj/rpms-built

# The binary packages come from the source package alone.
$B/obj/rpms-built: $(TARBALL)
	rm -rf $B/rpmbuild $B/rcap-*.rpm
	mkdir -p $B/rpmbuild $(@D)
	install -m 644 $(TARBALL) packaging/macros.fallback packaging/rcap.spec $B/rpmbuild
	$(RPMBUILD) -bs $B/rpmbuild/rcap.spec
	$(RPMBUILD) --rebuild $B/rcap-*.src.rpm >$B/rpmbuild.log 2>&1 || { cat $B/rpmbuild.log; exit 1; }
	rm -rf $B/rpmbuild
	touch $@

deb:
	@$(INSTALL_DEPS) build deb
	@$(SUBMAKE) debs
	@ls $B/rcap*.deb

debs: deb-rcap deb-rcap-fleet

# A build of their own, with Debian's flags. The packages have no use for debugging information.
DEB_BUILD = $B/deb
DEB_FLAGS = $(shell DEB_BUILD_MAINT_OPTIONS=hardening=+all DEB_CFLAGS_MAINT_STRIP=-g \
	dpkg-buildflags --export=cmdline)

deb-programs:
	$(MAKE) B=$(DEB_BUILD) $(DEB_FLAGS) $(DEB_BUILD)/rcap $(DEB_BUILD)/rcap-fleet

deb-rcap deb-rcap-fleet: deb-%: deb-programs
	rm -rf $B/$@ $B/$*_*.deb
	$(ISOLATED) make --silent -o $(DEB_BUILD)/$* install-$* B=$(DEB_BUILD) \
		DESTDIR=$B/$@/root PREFIX=/usr
	packaging/deb/build.sh $* $(VERSION) $B/$@ $B
	rm -rf $B/$@

IMAGE = $B/rcap-$(VERSION).oci.tar

image:
	@$(INSTALL_DEPS) build image
	@$(SUBMAKE) $B/rcap $B/rcap-fleet
	@packaging/image/build.sh $(VERSION) $B $(IMAGE)
	@ls $(IMAGE)

.PHONY: install install-rcap install-rcap-fleet uninstall dist rpm rpms
.PHONY: deb debs deb-programs deb-rcap deb-rcap-fleet image
