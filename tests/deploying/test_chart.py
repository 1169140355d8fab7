"""The Helm chart, without a cluster: its output is validated, and its containers run as plain processes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import kubernetes_validate
import pytest
import requests
import yaml
from sqlalchemy import MetaData, create_engine

from dispatcher import outbox
from dispatcher.common.settings import Settings
from dispatcher.serving.shutdown import DRAIN_SECONDS
from tests.manual.reader import blocks
from tests.support.api import Api, Customer
from tests.support.processes import ROOT, Process, environment, free_port, is_listening
from tests.support.servers import Redis
from tests.support.stack import ADMIN_KEY, SECRET_KEY

pytestmark = [
    pytest.mark.other_language,
    pytest.mark.skipif(not (shutil.which("helm") or os.environ.get("CI")), reason="Helm is not installed."),
]

CHART = ROOT / "packaging/chart"
DOCKERFILE = (ROOT / "Dockerfile").read_text()
EVERYTHING = yaml.safe_load(blocks("guides/deploy-on-kubernetes.md", "yaml")[0][1]) | {
    "outbox": {"enabled": True},
    "worker": {"replicas": None},
    "extraEnv": [
        {"name": "DATABASE_URL", "valueFrom": {"secretKeyRef": {"name": "operators", "key": "uri"}}}
    ],
    "extraVolumes": [{"name": "ca", "configMap": {"name": "ca"}}],
    "extraVolumeMounts": [{"name": "ca", "mountPath": "/ca"}],
    "serviceAccountName": "webhooks",
    "podLabels": {"team": "billing"},
    "podAnnotations": {"note": "a: b"},
    "nodeSelector": {"pool": "general"},
    "tolerations": [{"operator": "Exists"}],
}
AUTOSCALED = yaml.safe_load(blocks("guides/deploy-on-kubernetes.md", "yaml")[1][1])


def autoscaled(**changes):
    return {"worker": AUTOSCALED["worker"] | {"autoscaling": AUTOSCALED["worker"]["autoscaling"] | changes}}


def helm(*arguments, values):
    command = ["helm", *arguments, CHART, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def rendered(values, release="webhooks"):
    ran = helm("template", release, values=values)
    assert ran.returncode == 0, ran.stderr
    return list(filter(None, yaml.safe_load_all(ran.stdout)))


def pods_of(manifests):
    templates = [each["spec"]["template"] for each in manifests if "template" in each["spec"]]
    return {each["metadata"]["labels"]["app.kubernetes.io/component"]: each for each in templates}


def variables_of(container, secrets):
    """As the kubelet works them out."""
    found = {}
    for source in container["envFrom"]:
        found |= secrets[source["secretRef"]["name"]]
    for each in container["env"]:
        reference = each.get("valueFrom", {}).get("secretKeyRef")
        found[each["name"]] = secrets[reference["name"]][reference["key"]] if reference else each["value"]
    return found


def probe(container, kind):
    asked = container[kind]["httpGet"]
    [port] = (each["containerPort"] for each in container["ports"] if each["name"] == asked["port"])
    return is_listening(port) and requests.get(f"http://127.0.0.1:{port}{asked['path']}", timeout=30).ok


@pytest.mark.parametrize(
    ("values", "kubernetes"), [({}, "1.25"), (EVERYTHING, "1.37")], ids=["defaults", "everything"]
)
def test_it_lints_and_fits_kubernetes_schemas(values, kubernetes):
    assert helm("lint", "--strict", values=values).returncode == 0
    manifests = rendered(values, release="r" * 53)
    for each in manifests:
        kubernetes_validate.validate(each, kubernetes, strict=True)
        assert len(each["metadata"]["name"]) <= 63
    assert len({(each["kind"], each["metadata"]["name"]) for each in manifests}) == len(manifests)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(manifests[0] | {"spec": {"mistyped": 1}}, kubernetes, strict=True)


def test_no_pod_is_root_holds_a_secret_or_is_killed_while_it_drains():
    manifests = rendered(EVERYTHING)
    pods = pods_of(manifests)
    assert pods.keys() == {"migrate", "web", "worker", "outbox"}
    for name, pod in ((name, each["spec"]) for name, each in pods.items()):
        [container] = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert f"USER {pod['securityContext']['runAsUser']}\n" in DOCKERFILE
        assert not container["securityContext"]["allowPrivilegeEscalation"]
        names = [each["name"] for each in container["env"]]
        assert len(names) == len(set(names))
        assert not [
            each
            for each in container["env"]
            if "value" in each and re.search("KEY|DATABASE|REDIS", each["name"])
        ]
        waited = (
            int(container["lifecycle"]["preStop"]["exec"]["command"][1]) if "lifecycle" in container else 0
        )
        assert name == "migrate" or pod["terminationGracePeriodSeconds"] >= waited + DRAIN_SECONDS + 5

    [service] = (each["spec"] for each in manifests if each["kind"] == "Service")
    chosen = [
        name
        for name, each in pods.items()
        if service["selector"].items() <= each["metadata"]["labels"].items()
    ]
    assert chosen == ["web"]
    [job] = (each for each in manifests if each["kind"] == "Job")
    assert job["metadata"]["annotations"]["helm.sh/hook"] == "pre-install,pre-upgrade"


def test_settings_arrive_as_they_were_meant():
    settings = EVERYTHING["settings"] | {
        "DISPATCHER_RETRY_ATTEMPTS": 20,
        "DISPATCHER_DISABLE_AFTER": 10_000_000,
    }
    [web] = pods_of(rendered(EVERYTHING | {"settings": settings}))["web"]["spec"]["containers"]
    read = Settings.from_env({each["name"]: each["value"] for each in web["env"] if "value" in each})
    assert (read.retry_attempts, read.disable_after, read.strict_event_types) == (20, 10_000_000, True)
    assert (read.host, read.public_url, read.trusted_proxies) == (
        "0.0.0.0",
        "https://webhooks.example.com",
        1,
    )
    assert read.frame_origins == ("https://app.example.com", "https://admin.example.com")


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ({"settings": {"DISPATCHER_SECRET_KEY": "x"}}, "is a secret"),
        ({"settings": {"PORT": 1}}, "Set web.port"),
        ({"web": {"preStopSeconds": 20}}, "web.terminationGracePeriodSeconds must be at least 50"),
        ({"ingress": {"enabled": True}}, "ingress.host is needed"),
        (autoscaled(prometheus={}), "prometheus.url is needed"),
        (autoscaled(minReplicas=0), "minReplicas must be at least 1"),
        (autoscaled(minReplicas=5), "maxReplicas must be at least minReplicas"),
        (autoscaled(busyCores=1), "busyCores must be above 0 and at most 0.8"),
    ],
)
def test_values_that_would_not_work_are_refused(values, remedy):
    assert remedy in helm("template", values=values).stderr


def scaler_of(manifests):
    [found] = (each for each in manifests if each["kind"] == "ScaledObject")
    return found["spec"]


def test_the_autoscaler_is_off_by_default_and_owns_the_number_of_workers():
    def replicas(manifests):
        deployments = [each for each in manifests if each["kind"] == "Deployment"]
        return {each["metadata"]["name"]: each["spec"].get("replicas") for each in deployments}

    usual = rendered({})
    assert "ScaledObject" not in {each["kind"] for each in usual}
    assert set(replicas(usual).values()) == {2}

    given = {"url": "https://p", "authenticationRef": {"name": "login"}, "metadata": {"unsafeSsl": False}}
    assert helm("lint", "--strict", values=AUTOSCALED).returncode == 0
    manifests = rendered(autoscaled(prometheus=given), release="r" * 53)
    scaler = scaler_of(manifests)
    target = scaler["scaleTargetRef"]["name"]
    assert replicas(manifests) == {target.replace("-worker", "-web"): 2, target: None}
    [trigger] = scaler["triggers"]
    assert (trigger["authenticationRef"], trigger["metadata"]["unsafeSsl"]) == ({"name": "login"}, "false")
    assert {type(each) for each in trigger["metadata"].values()} == {str}

    # KEDA passes these on to a HorizontalPodAutoscaler.
    passed_on = scaler["advanced"]["horizontalPodAutoscalerConfig"]
    assert len(passed_on["name"]) <= 63
    spec = {"minReplicas": scaler["minReplicaCount"], "maxReplicas": scaler["maxReplicaCount"]}
    spec |= {"scaleTargetRef": {"kind": "Deployment", "name": target}, "behavior": passed_on["behavior"]}
    made = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "spec": spec}
    kubernetes_validate.validate(made | {"metadata": {"name": passed_on["name"]}}, "1.25", strict=True)


@pytest.mark.parametrize("each", [None, 20])
def test_the_notes_count_the_connections_of_the_most_workers(each):
    values = autoscaled(maxReplicas=10) | {"settings": {"DISPATCHER_DATABASE_CONNECTIONS": each}}
    notes = helm("install", "webhooks", "--dry-run=client", values=values).stdout
    each = each or Settings.database_connections
    assert f"may open {10 * each} database connections, and each `web` pod {2 * each} more" in notes


def series_of(pod, *, on_time=0, late=0, cores=None, stalled=0, is_scraped=True):
    """Five minutes of two workers and two `web` pods. The rates are for one second."""
    rates = {}
    for instance in ("a", "b") if is_scraped else ():
        labels = f'job="ours", instance="{instance}"'
        rates[f"dispatcher_workers{{{labels}}}"] = 0
        rates[f"dispatcher_stalled_seconds_total{{{labels}}}"] = stalled
        # The late ones are in another environment, and count all the same.
        for place, quick, every in (("", on_time, on_time), ("eu", 0, late)):
            bucket = f'dispatcher_first_attempt_delay_seconds_bucket{{{labels}, environment="{place}"'
            for bound, rate in {"0.1": quick, "15.0": quick, "60.0": every, "+Inf": every}.items():
                rates[f'{bucket}, le="{bound}"}}'] = rate
    cpu = 'container_cpu_usage_seconds_total{namespace="default", container="worker", pod="%s"}'
    if cores is not None:
        rates |= {cpu % f"{pod}{ending}": cores for ending in ("x7k2p", "b4n9q")}
    # Another installation, which is busy and stalled.
    rates |= {
        cpu % "other-dispatcher-worker-6d5f-x7k2p": 1,
        'dispatcher_stalled_seconds_total{job="other"}': 1,
    }
    return [{"series": name, "values": f"0+{rate * 30}x10"} for name, rate in rates.items()]


@pytest.mark.parametrize("release", ["webhooks", "r" * 53])
def test_the_autoscalers_query_gives_the_factor_for_the_number_of_workers(release, tmp_path):
    scaler = scaler_of(
        rendered(autoscaled(prometheus={"url": "http://p", "selector": 'job="ours"'}), release)
    )
    [trigger] = scaler["triggers"]
    assert (trigger["metricType"], trigger["metadata"]["threshold"]) == ("Value", "1")
    assert trigger["metadata"]["ignoreNullValues"] == "false"  # So that no result changes nothing.
    cases = {
        "too few workers": ({"on_time": 800, "late": 200, "cores": 0.9}, 150),
        "behind one endpoint's rate limit": ({"on_time": 1, "late": 100, "cores": 0.15}, 25),
        "a few late ones": ({"on_time": 950, "late": 50, "cores": 0.9}, 100),
        "busy with retries alone": ({"cores": 0.9}, 100),
        "more workers than needed": ({"on_time": 100, "cores": 0.3}, 50),
        "no traffic": ({"cores": 0}, 0),
        "stalled and idle": ({"stalled": 1, "cores": 0}, 100),
        "stalled and busy": ({"stalled": 1, "late": 100, "cores": 0.9}, 100),
        "the dispatcher is not scraped": ({"is_scraped": False, "cores": 0}, None),
        "the kubelets are not scraped": ({"late": 100}, None),
    }
    pod = f"{scaler['scaleTargetRef']['name']}-6d5f7c9b8d-"[:58]
    asked = {"expr": f"round(100 * ({trigger['metadata']['query']}))", "eval_time": "5m"}
    tests = [
        {
            "name": name,
            "interval": "30s",
            "input_series": series_of(pod, **given),
            "promql_expr_test": [asked | {"exp_samples": [] if percent is None else [{"value": percent}]}],
        }
        for name, (given, percent) in cases.items()
    ]
    (tmp_path / "tests.yml").write_text(json.dumps({"tests": tests}))
    ran = subprocess.run(
        ["promtool", "test", "rules", tmp_path / "tests.yml"], capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_the_autoscalers_query_uses_only_metrics_that_exist(api):
    query = scaler_of(rendered(AUTOSCALED))["triggers"][0]["metadata"]["query"]
    used = {name.removesuffix("_bucket") for name in re.findall(r"dispatcher_\w+", query)}
    assert set() < used <= set(re.findall(r"# TYPE (\w+)", api.request("GET", "/metrics").text))


def test_its_containers_migrate_answer_probes_deliver_and_drain(postgres, sink, tmp_path):
    port, product = free_port(), create_engine(f"sqlite:///{tmp_path}/product.db")
    outbox.table(MetaData()).create(product)
    values = {
        "web": {"port": port, "processes": 1},
        "worker": {"port": free_port()},
        "service": {"port": port},
        "outbox": {"enabled": True},
        # The image's own address would open the ports to the network.
        "settings": {"DISPATCHER_HOST": "127.0.0.1", "DISPATCHER_ALLOWED_NETWORKS": "127.0.0.0/8"},
    }
    manifests = rendered(values)
    containers = {name: each["spec"]["containers"][0] for name, each in pods_of(manifests).items()}
    services = {each["metadata"]["name"]: ["127.0.0.1"] for each in manifests if each["kind"] == "Service"}
    (tmp_path / "hosts.json").write_text(json.dumps(services))
    [program] = json.loads(re.search("^ENTRYPOINT (.*)", DOCKERFILE, re.MULTILINE)[1])

    with ExitStack() as running:
        secrets = {
            "webhook-dispatcher": {
                "DATABASE_URL": postgres.create_database(),
                "REDIS_URL": running.enter_context(Redis(tmp_path)).url,
                "DISPATCHER_SECRET_KEY": SECRET_KEY,
                "DISPATCHER_API_KEY": ADMIN_KEY,
            },
            "webhook-dispatcher-outbox": {
                "DISPATCHER_OUTBOX_DATABASE_URL": str(product.url),
                "DISPATCHER_CLIENT_KEY": ADMIN_KEY,
            },
        }
        (home := tmp_path / "home").mkdir()

        def start(name):
            given = variables_of(containers[name], secrets)
            env = environment(**given, HOME=home, TEST_HOSTS=tmp_path / "hosts.json")
            command = [Path(sys.executable).with_name(program), *containers[name]["args"]]
            return running.enter_context(Process(command, tmp_path / f"{name}.log", env=env, cwd=home))

        assert start("migrate").popen.wait(60) == 0
        pods = {name: start(name) for name in ("web", "worker", "outbox")}
        for name in ("web", "worker"):
            for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
                pods[name].wait_until(lambda name=name, kind=kind: probe(containers[name], kind))

        customer, hook = Customer(Api(f"http://127.0.0.1:{port}", ADMIN_KEY)), sink.hook().hold()
        customer.endpoint(hook)
        with product.begin() as connection:
            event = {"id": outbox.emit(connection, **customer.event())}
        hook.wait()
        pods["worker"].send(signal.SIGTERM)
        pods["worker"].wait_until(lambda: "worker_draining" in pods["worker"].output)
        hook.release()
        assert pods["worker"].popen.wait(40) == 0
        assert customer.delivery(event, status="succeeded")["attempt_count"] == 1
        assert [pods[name].stop() for name in ("outbox", "web")] == [0, 0]
    assert list(home.iterdir()) == []  # The chart makes it read-only.
    product.dispose()
