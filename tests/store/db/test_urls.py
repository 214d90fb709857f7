"""Database URLs as hosts and frameworks print them."""

import re
import ssl
import uuid
from urllib.parse import quote

import pytest

from jobgate.connecting.urls import read_url
from jobgate.rules.errors import StartupError
from jobgate.store.dialects import dialect_for
from tests.support.api import ROOT
from tests.support.processes import program
from tests.support.servers import MariaDB, PgBouncer, PostgreSQL
from tests.support.store import Store

POSTGRESQL, MYSQL = pytest.mark.engines("postgresql"), pytest.mark.engines("mysql")


def ask(store, statement):
    return store.read(lambda tx: tx.connection.exec_driver_sql(statement).one()[-1])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("psql 'postgresql://me:pw@ep-1.neon.example/db?sslmode=require'", "postgresql me pw ep-1.neon.example/db"),
        ('DATABASE_URL="postgresql://me.ref:[pw]@pooler:6543/db"\r\n', "postgresql me.ref [pw] pooler:6543/db"),
        ("postgres://me@server:p@ss%2F@azure/db", "postgresql me@server p@ss/ azure/db"),
        ("host=azure port=5432 dbname=db user=me password='p w'", "postgresql me p w azure:5432/db"),
        ('psql "sslmode=verify-ca hostaddr=10.0.0.7 user=me dbname=db"', "postgresql me None 10.0.0.7/db"),
        ("postgres://me:pw@a/db  # the live one", "postgresql me pw a/db"),
        ("jdbc:postgresql://a:1,b:2/db?user=me&password=pw", "postgresql me pw a:1,b:2/db"),
        ("postgresql+psycopg://me:pw@/db?host=a:1&host=b:2", "postgresql me pw a:1,b:2/db"),
        ("postgresql://me:pw@localhost/db?host=/cloudsql/p:r:i", "postgresql me pw /cloudsql/p:r:i/db"),
        ("postgis://me:pw@%2Fvar%2Frun:5433/db", "postgresql me pw /var/run:5433/db"),
        ("pdo-pgsql://me:pw@[::1]:5,[::2]/db", "postgresql me pw [::1]:5,[::2]/db"),
        ("jdbc:mariadb:sequential://a,b:2/db?user=me&amp;password=pw", "mysql me pw a,b:2/db"),
        ("export DATABASE_URL='trilogy://me:pässwört@a/db'", "mysql me pässwört a/db"),
        ("jdbc:sqlite:/var/j.db", "sqlite None None /var/j.db"),
        ("file:./dev.db", "sqlite None None ./dev.db"),
        ("\ufeff sqlite:////var/j%20.db", "sqlite None None /var/j .db"),
    ],
)
def test_a_url_is_read_as_its_author_meant_it(text, expected):
    url = read_url(text)
    assert f"{url.engine} {url.user} {url.password} {url.place}" == expected


@pytest.mark.parametrize("password", ["hunter2/x", "12/hunter2", "12#hunter2", "hunter2?x", "12?hunter2"])
def test_a_password_that_cuts_its_url_short_is_refused_and_not_repeated(password):
    with pytest.raises(StartupError, match="Percent-encode") as refusal:
        read_url(f"postgres://me:{password}@host/db")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("postgres://a/db?password=x#hunter2&sslmode=verify-full", "follows # in the URL of a/db is ignored"),
        ("postgres://a:5432/db?port=6543", "no effect in Jobgate: port."),
    ],
)
def test_a_part_of_a_url_that_is_not_used_is_named(text, told, caplog):
    read_url(text)
    assert told in caplog.text and "hunter2" not in caplog.text


def test_options_of_other_drivers_are_passed_over_with_one_warning(server, caplog):
    url = server.new_database() + "?serverVersion=16&charset=utf8&pool=5&connection_limit=1&socketTimeout=9"
    for _ in range(2):
        with Store(url) as store:
            assert store.enqueue({})[0].state == "ready"
    [warning] = [message for message in caplog.messages if "no effect" in message]
    assert warning.endswith("serverVersion, charset, pool, connection_limit, socketTimeout.")


@POSTGRESQL
def test_a_misspelt_option_stops_the_start_and_a_setting_reaches_the_server(server):
    url = server.new_database()
    with pytest.raises(StartupError, match="sslmod"):
        Store(url + "?sslmod=require")
    with Store(url + "?options=-c%20work_mem%3D7MB&ApplicationName=shop") as store:
        assert [ask(store, "SHOW work_mem"), ask(store, "SHOW application_name")] == ["7MB", "shop"]


@POSTGRESQL
def test_gateways_on_two_schemas_keep_apart_also_behind_a_pooler(server):
    url = server.new_database()
    with PgBouncer(server) as pooler, Store(url + "?schema=Live") as live:
        live.enqueue({})
        with Store(pooler.in_front_of(url) + "?currentSchema=staging") as staging:
            assert (staging.reserve(), staging.counts()) == ([], {})
        assert len(live.reserve()) == 1
    schemas = server.sql("SELECT schemaname FROM pg_tables WHERE tablename = 'jobgate_jobs'", url)
    assert sorted(schemas) == [("Live",), ("staging",)]


@POSTGRESQL
def test_a_schema_is_refused_while_the_tables_are_in_the_default_one_and_works_once_they_are_moved(server):
    url, schema = server.new_database(), "s" + uuid.uuid4().hex
    with Store(url) as store:
        store.enqueue({}, {})
    with pytest.raises(StartupError, match=f"drop that option.*SET SCHEMA {schema}"), Store(f"{url}?schema={schema}"):
        pass
    with Store(f"{url}?search_path=beside") as store:
        assert store.reserve() == []
    with Store(url) as store:
        assert len(store.reserve()) == 1
    move = re.search(r"DO \$\$.*?\$\$;", (ROOT / "docs/databases.md").read_text(), re.DOTALL)[0]
    server.sql(move.replace("live", schema), url)
    with Store(f"{url}?schema={schema}") as store:
        assert len(store.reserve()) == 1 and ask(store, "SELECT current_schema()") == schema
    left = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace"
    assert server.sql(left, url) == []


def with_certificate(server):
    subject = ("-subj", "/CN=localhost", "-keyout", "key.pem", "-out", "cert.pem")
    server.run(program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject)
    return server


@POSTGRESQL
def test_postgresql_connects_over_tls_and_verifies_against_the_systems_authorities(engine, monkeypatch):
    with with_certificate(PostgreSQL("ssl=on", "ssl_cert_file=../cert.pem", "ssl_key_file=../key.pem")) as server:
        url = server.new_database().replace("127.0.0.1", "localhost")
        verified = ["sslmode=verify-full&sslrootcert=system", "sslmode=verify-full", "sslaccept=strict"]
        for options in verified:
            with pytest.raises(StartupError, match="certificate verify failed"):
                Store(f"{url}?{options}")
        monkeypatch.setenv("SSL_CERT_FILE", str(server.folder / "cert.pem"))
        for options in (*verified, "sslmode=require&channel_binding=require", "sslmode=no-verify"):
            with Store(f"{url}?{options}") as store:
                assert ask(store, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()") is True


@MYSQL
def test_mysql_uses_tls_whenever_the_url_asks_for_it(engine, monkeypatch):
    with with_certificate(MariaDB("ssl-cert=../cert.pem", "ssl-key=../key.pem")) as server:
        url, authority = server.new_database().replace("127.0.0.1", "localhost"), server.folder / "cert.pem"

        def cipher(options):
            with Store(f"{url}?{options}") as store:
                return ask(store, "SHOW STATUS LIKE 'Ssl_cipher'")

        for options in ("ssl-mode=REQUIRED", "ssl-mode=PREFERRED", "useSSL=true", "tls=skip-verify"):
            assert cipher(options)
        assert cipher(f"sslaccept=strict&sslcert={authority}") and not cipher("useSSL=false")
        verified = ["tls=true", "ssl", "sslMode=VERIFY_IDENTITY", 'ssl={"rejectUnauthorized":true}']
        verified += ["ssl-mode=REQUIRED&sslaccept=strict", "ssl-mode=REQUIRED&ssl_verify_identity=true"]
        for options in verified:
            with pytest.raises(StartupError, match="Cannot open"):  # nobody vouches for that certificate
                cipher(options)
        monkeypatch.setenv("SSL_CERT_FILE", str(authority))
        assert all(map(cipher, verified[:4]))


@MYSQL
def test_mysql_without_tls_is_used_only_if_tls_was_merely_preferred(server):
    url = server.new_database()
    with Store(url + "?ssl-mode=PREFERRED") as store:
        assert store.enqueue({})[0].state == "ready"
    if not server.sql("SHOW VARIABLES LIKE 'ssl_cert'")[0][1]:  # Oracle's server makes itself a certificate
        for options in ("useSSL=true", "sslMode=PREFERRED&requireSSL=true"):
            with pytest.raises(StartupError, match="Cannot open"):
                Store(f"{url}?{options}")


def test_the_strict_check_of_certificates_that_python_3_13_turns_on_is_off(monkeypatch):
    made, create = [], ssl.create_default_context

    def as_in_python_3_13(**options):
        made.append(create(**options))
        made[-1].verify_flags |= ssl.VERIFY_X509_STRICT
        return made[-1]

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    dialect_for("mysql://me@127.0.0.1/db?ssl-mode=VERIFY_CA", 5, 5)
    [context] = made
    assert context.verify_mode == ssl.CERT_REQUIRED and not context.verify_flags & ssl.VERIFY_X509_STRICT


@MYSQL
def test_a_mysql_password_may_hold_any_letter(server):
    url, user = server.new_database(), "u" + uuid.uuid4().hex[:12]
    server.sql(f"CREATE USER {user}@'127.0.0.1' IDENTIFIED BY 'pässwört€'")
    server.sql(f"GRANT ALL ON {url.rpartition('/')[2]}.* TO {user}@'127.0.0.1'")
    for password in ("pässwört€", quote("pässwört€")):
        with Store(url.replace("root@", f"{user}:{password}@")) as store:
            assert store.enqueue({})[0].state == "ready"
