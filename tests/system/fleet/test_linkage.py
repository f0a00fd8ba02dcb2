"""The capturing process holds no HTTP or TLS code."""

import re

import env

NETWORK_LIBRARIES = {"curl", "ssl", "crypto", "gnutls", "nss3"}


def libraries_of(host, program):
    """Also those that come with others."""
    return set(re.findall(r"^\s*lib([a-z0-9]+)\S* =>", host.run("ldd", env.built(program)), re.M))


def test_only_the_fleet_program_links_libcurl(host):
    assert "curl" in libraries_of(host, "rcap-fleet")
    libraries = libraries_of(host, "rcap")
    assert "pcap" in libraries and not libraries & NETWORK_LIBRARIES


def test_rcap_has_no_such_code_linked_in(host):
    env.need_tools("nm")
    symbols = {program: re.findall(r" ((?:curl|SSL|EVP|http|s3|clickhouse)_\w+)",
                                   host.run("nm", env.built(program)))
               for program in ("rcap", "rcap-fleet")}
    assert symbols["rcap"] == [] and "curl_easy_init" in symbols["rcap-fleet"]
