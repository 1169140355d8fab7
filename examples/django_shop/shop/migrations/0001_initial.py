from django.db import migrations, models


def stock_up(apps, schema_editor):
    apps.get_model("shop", "Product").objects.create(name="teapot", stock=10)


class Migration(migrations.Migration):
    initial = True
    operations = [
        migrations.CreateModel(
            "Product",
            [
                ("name", models.CharField(primary_key=True, max_length=50, serialize=False)),
                ("stock", models.IntegerField()),
            ],
        ),
        migrations.CreateModel(
            "Order",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("product", models.ForeignKey("shop.product", models.PROTECT)),
                ("quantity", models.IntegerField()),
            ],
        ),
        migrations.RunPython(stock_up),
    ]
