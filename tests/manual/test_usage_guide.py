from tests.usage.steps import SIZE


def test_report_usage(reading, acme, capsys):
    acme.emit_many(2)
    reader = reading("guides/report-usage.md").run()
    assert "-01 acme 2\n" in capsys.readouterr().out
    assert f'"invoice.paid","2","{2 * SIZE}"' in reader.output
