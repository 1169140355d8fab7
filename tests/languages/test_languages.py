"""The snippets that customers copy, providers' JavaScript SDKs, and TypeScript types made from OpenAPI."""

import html
import json
import os
import re
import subprocess
from dataclasses import replace

import pytest
import requests

from tests.pages.visitors import Visitor, portal_link
from tests.receiver import providers
from tests.support.processes import ROOT, Process, free_port, is_listening

INSTALLED = ROOT / ".tools" / "languages"
other_language = pytest.mark.other_language
ONE_DATABASE = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)

GO = """package main
import ("io"; "net/http"; "os"; "strings")
%s
func main() {
    headers := http.Header{}
    for _, line := range os.Args[1:] { name, value, _ := strings.Cut(line, ": "); headers.Set(name, value) }
    body, _ := io.ReadAll(os.Stdin)
    if verify(body, headers) != nil { os.Exit(1) }
}
"""
RUST = """fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut headers = http::HeaderMap::new();
    for line in std::env::args().skip(1) {
        let (name, value) = line.split_once(": ").unwrap();
        headers.insert(name.parse::<http::HeaderName>()?, value.parse()?);
    }
    let raw_body = std::io::read_to_string(std::io::stdin())?.into_bytes();
    %s
    Ok(())
}
"""


@pytest.fixture
def snippets(stack, customer):
    page = Visitor(stack)
    page.open(portal_link(customer))
    found = re.findall(
        r'aria-label="([^"]*)"><code>(.*?)</code></pre>', page.get("verifying").text, re.DOTALL
    )
    return {language: html.unescape(code) for language, code in found}


@pytest.fixture
def delivered(customer, sink):
    def deliver(**settings):
        hook = sink.hook()
        endpoint = customer.endpoint(hook, **settings)
        customer.emit(data={"note": "café"})
        return endpoint, hook.wait()[0]

    return deliver


def node(code, *arguments):
    command = ["node", "--input-type=module", "-e", code, *arguments]
    return subprocess.check_output(command, cwd=INSTALLED, text=True).strip()


@ONE_DATABASE
@pytest.mark.parametrize(
    ("language", "signature"), [("Python", "v1"), ("Python, with a public key (v2a)", "v2a")]
)
def test_python(language, signature, snippets, delivered, monkeypatch):
    endpoint, request = delivered(signature=signature)
    for name, field in (("SECRET", "secret"), ("PUBLIC_KEY", "secret"), ("ENDPOINT_ID", "id")):
        monkeypatch.setenv(f"WEBHOOK_{name}", endpoint[field])
    exec(snippets[language], names := {})
    assert names["verified_event"](request.body, request.headers) == request.json
    with pytest.raises(Exception, match="signature"):
        names["verified_event"](request.body + b" ", request.headers)


@other_language
@ONE_DATABASE
def test_javascript(snippets, delivered, tmp_path):
    (endpoint, request), port = delivered(), free_port()
    code = f"""import express from "express";
        const app = express(), queue = (event) => console.log(event.data.note);
        {snippets["JavaScript"]}
        app.listen({port}, "127.0.0.1");"""
    env = os.environ | {"WEBHOOK_SECRET": endpoint["secret"]}
    with Process(
        ["node", "--input-type=module", "-e", code], tmp_path / "log", env=env, cwd=INSTALLED
    ) as app:
        app.wait_until(lambda: is_listening(port))
        for body, status in ((request.body, 204), (request.body + b" ", 400)):
            answer = requests.post(
                f"http://127.0.0.1:{port}/webhooks", body, headers=request.headers, timeout=30
            )
            assert answer.status_code == status
        assert app.output == "café\n"


@other_language
@ONE_DATABASE
@pytest.mark.parametrize(
    ("language", "frame", "source", "build", "program"),
    [
        ("Go", GO, "main.go", "go build -mod=mod -o snippet main.go", "snippet"),
        ("Rust", RUST, "src/main.rs", "cargo build --offline --quiet", "target/debug/snippet"),
    ],
    ids=["go", "rust"],
)
def test_compiled(language, frame, source, build, program, snippets, delivered):
    (INSTALLED / source).write_text(frame % snippets[language])
    subprocess.run(build.split(), cwd=INSTALLED, check=True)
    endpoint, request = delivered()
    command = [INSTALLED / program, *map(": ".join, request.headers.items())]
    for body, status in ((request.body, 0), (request.body + b" ", 1)):
        assert (
            subprocess.run(command, input=body, env={"WEBHOOK_SECRET": endpoint["secret"]}).returncode
            == status
        )


@other_language
def test_githubs_and_svixs_own_sdks_sign_what_we_verify():
    github, svix = providers.github(providers.BODY), providers.svix()
    given = providers.SECRET, providers.BODY.decode(), svix.headers["svix-timestamp"]
    for sent, code in [
        (github, 'import { sign } from "@octokit/webhooks-methods"; console.log(await sign(secret, body))'),
        (
            svix,
            'import { Webhook } from "svix";'
            'console.log(new Webhook(secret).sign("evt_1", new Date(at * 1000), body))',
        ),
    ]:
        signature = node(f"const [, secret, body, at] = process.argv; {code}", *given)
        signed = replace(sent, headers=sent.headers | {sent.signature_header: signature})
        assert signed.verify().payload == json.loads(providers.BODY)


@other_language
@ONE_DATABASE
def test_openapi_typescript_leaves_optional_fields_optional(api, tmp_path):
    spec = api.get("/openapi.json")
    (tmp_path / "openapi.json").write_text(json.dumps(spec))
    types = subprocess.check_output(
        [INSTALLED / "node_modules/.bin/openapi-typescript", tmp_path / "openapi.json"], text=True
    )
    for name, schema in spec["components"]["schemas"].items():
        fields = re.search(rf"^        {name}: {{$(.*?)^        }};", types, re.DOTALL | re.MULTILINE)[1]
        assert re.findall(r"^ {12}(\w+): ", fields, re.MULTILINE) == schema["required"], name
