Name:           rcap
Version:        0.2.0
Release:        1%{?dist}
Summary:        Packet recorder that counts every packet it loses
License:        MIT
Source0:        %{name}-%{version}.tar.gz
Source1:        macros.fallback

%{!?systemd_post:%{load:%{SOURCE1}}}

# EL9 would optimise at link time, which does not see the symbols that top-level asm defines.
%global _lto_cflags %{nil}

BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  expat-devel
BuildRequires:  jansson-devel
BuildRequires:  libcap-ng-devel
BuildRequires:  libcurl-devel
BuildRequires:  libgcrypt-devel
BuildRequires:  libicu-devel
BuildRequires:  libnl3-devel
BuildRequires:  libpcap-devel
BuildRequires:  libzstd-devel
BuildRequires:  rdma-core-devel
BuildRequires:  systemd-devel
BuildRequires:  systemd-rpm-macros
BuildRequires:  zlib-devel
Requires(pre):  systemd
%{?systemd_requires}

%description
Records packets to capture files, by a filter or a file of steering rules, and
counts every one that it loses. On a ConnectX adapter it receives through the
adapter's own queues while the host keeps its traffic. Any other interface gets
a fast kernel path.

%package fleet
Summary:        Shipping and searching for a fleet of rcap recorders
Requires:       %{name}%{?_isa} = %{version}-%{release}
Requires(pre):  systemd
%{?systemd_requires}

%description fleet
Loads the flow records of rcap into ClickHouse, and uploads its captures to
S3-compatible storage. Lists the flows and fetches the packets of all recorders
from there.

%prep
%autosetup

%build
%set_build_flags
%make_build build/rcap build/rcap-fleet

%install
%make_install PREFIX=%{_prefix} BINDIR=%{_bindir} SYSCONFDIR=%{_sysconfdir} \
    DATADIR=%{_datadir} MANDIR=%{_mandir} LIBEXECDIR=%{_libexecdir} \
    DOCDIR=%{_docdir}/rcap UNITDIR=%{_unitdir} SYSUSERSDIR=%{_sysusersdir} \
    EXTCAPDIRS="%{_libdir}/wireshark/extcap %{_libexecdir}/wireshark/extcap"
install -d %{buildroot}%{_sharedstatedir}/rcap
rm %{buildroot}%{_docdir}/rcap/LICENSE
gzip -9n %{buildroot}%{_mandir}/man?/*

%check
build/rcap check etc/security.rules

# The distributions differ in their sysusers macros.
%pre
echo 'u rcap - "Packet recorder" /var/lib/rcap' |
    systemd-sysusers --replace=%{_sysusersdir}/rcap.conf -
# What "sudo rcap run" left earlier. systemd hands it over too, but only if the top is not rcap's.
if [ $1 -eq 1 ] && [ -d /var/lib/rcap ] && [ "$(stat -c %%U /var/lib/rcap)" != rcap ]; then
    chown -RhP rcap:rcap /var/lib/rcap || :
fi

%post
%systemd_post rcap.service

# The macros do not reach a template's instances.
%preun
%systemd_preun rcap.service
if [ $1 -eq 0 ]; then
    systemctl --no-reload disable rcap@.service || :
    systemctl stop 'rcap@*.service' || :
fi

%postun
%systemd_postun_with_restart rcap.service
if [ $1 -ge 1 ]; then
    systemctl daemon-reload || :
    systemctl try-restart 'rcap@*.service' || :
fi

%pre fleet
echo 'u rcap-ship - "Shipper of packet recordings"' |
    systemd-sysusers --replace=%{_sysusersdir}/rcap-fleet.conf -

%post fleet
%systemd_post rcap-ship.service

%preun fleet
%systemd_preun rcap-ship.service
if [ $1 -eq 0 ]; then
    systemctl --no-reload disable rcap-ship@.service || :
    systemctl stop 'rcap-ship@*.service' || :
fi

%postun fleet
%systemd_postun_with_restart rcap-ship.service
if [ $1 -ge 1 ]; then
    systemctl daemon-reload || :
    systemctl try-restart 'rcap-ship@*.service' || :
fi

%files
%license LICENSE
%doc %{_docdir}/rcap/
%{_bindir}/rcap
%{_libexecdir}/rcap/
%{_libdir}/wireshark/
%{_libexecdir}/wireshark/
%{_datadir}/rcap/
%dir %{_datadir}/bash-completion
%dir %{_datadir}/bash-completion/completions
%{_datadir}/bash-completion/completions/rcap
%{_mandir}/man5/rcap*.5*
%{_mandir}/man8/rcap.8*
%{_unitdir}/rcap.service
%{_unitdir}/rcap@.service
%{_unitdir}/rcap-modules.service
%{_sysusersdir}/rcap.conf
%dir %{_sysconfdir}/rcap
%config(noreplace) %{_sysconfdir}/rcap/rcap.rules
%dir %attr(0750,rcap,rcap) %{_sharedstatedir}/rcap

%files fleet
%{_bindir}/rcap-fleet
%{_mandir}/man8/rcap-fleet.8*
%{_unitdir}/rcap-ship.service
%{_unitdir}/rcap-ship@.service
%{_sysusersdir}/rcap-fleet.conf
%config(noreplace) %attr(0600,root,root) %{_sysconfdir}/rcap/ship.env

%changelog
* Thu Dec 31 2026 The rcap developers - 0.2.0-1
- Add tunnels, flow records, triggers and the package rcap-fleet
- Read the upgrade steps under Breaks in CHANGELOG.md

* Fri Dec 25 2026 The rcap developers - 0.1.0-1
- First package
