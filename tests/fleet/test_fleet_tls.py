"""All four commands over TLS, which a proxy before each real server ends."""

import ssl

import env
import packages
import pcapfile


def add_tls(proxy, directory, name):
    """Returns the file of its certificate, which it signed itself."""
    certificate, key = directory / f"{name}.pem", directory / f"{name}.key"
    packages.run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                 "-nodes", "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1",
                 "-keyout", key, "-out", certificate)
    context, serve = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), proxy.serve
    context.load_cert_chain(certificate, key)
    proxy.serve = lambda client, address: serve(context.wrap_socket(
        client, server_side=True, do_handshake_on_connect=False), address)
    return certificate


def test_each_server_has_a_ca_of_its_own(fleet, database, bucket, proxy_for, recordings, workdir):
    def run(*args):
        return fleet.run(*args, "--clickhouse", tables.url.replace("http:", "https:"),
                         using=[tables, store], **variables)

    env.need_tools("openssl")
    tables, store, recording = proxy_for(database), proxy_for(bucket), recordings[0]
    variables = {"SSL_CERT_FILE": add_tls(tables, workdir, "tables"),
                 "AWS_CA_BUNDLE": add_tls(store, workdir, "store"),
                 "AWS_ENDPOINT_URL": store.address.replace("http:", "https:")}
    for seed, proxy in enumerate([tables, store]):
        proxy.fail_at_random(seed, 0.1, ["lost_answer"])
    run("ship", recording.directory, "--once", "--store", store.url)
    run("fetch", "-w", workdir / "all.pcap", "--nano")
    sent = pcapfile.read(recording.source).records
    assert sorted(pcapfile.read(workdir / "all.pcap").records) == sent
    assert sum(row["packets"] + row["reverse_packets"]
               for row in run("flows", "--json").rows) == len(sent)
    assert run("status", "--json").rows[0]["captures"]["files"] > 0
    assert tables.faults and store.faults
