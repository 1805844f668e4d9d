"""A site's own keys: setting them, and reading the data that they name."""

from hedgerow.attacks import ATTACKS
from hedgerow.deploy.files import write_settings
from hedgerow.deploy.site import SETTINGS, Site, SiteSettings
from hedgerow.errors import named, unknown
from hedgerow.experiments.dotted import flatten
from hedgerow.experiments.keys import known_keys, nested, parse_assignment
from hedgerow.settings import absolute, validated
from hedgerow.tasks.agreement import agree
from hedgerow.tasks.data import DataSettings
from hedgerow.tasks.sites import Share, describe_site, load_site


def assign(site: Site, assignments: list[str]) -> None:
    """`KEY=` with no value removes a key."""
    known = {key for key in known_keys() if key.startswith("data.")}
    known |= {str(field.alias) for field in SiteSettings.model_fields.values()} - {"data"}
    keys = flatten(site.settings.model_dump(by_alias=True, exclude_unset=True))
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if key not in known:
            raise unknown("key", key, known)
        if equals and not value:
            keys.pop(key, None)
        else:
            value = parse_assignment(assignment)[key]
            keys[key] = str(absolute(str(value))) if key.endswith("path") else value
    settings = validated(SiteSettings, nested(keys), "a site")
    validated(DataSettings, settings.data, "a site's data", "data.")
    for name in settings.allow_attacks:
        named("attack", name, ATTACKS)
    write_settings(site.folder / SETTINGS, settings)


def own_data(settings: SiteSettings) -> DataSettings:
    settings.check_has_data()
    return validated(DataSettings, settings.data, "a site's data", "data.")


def share_of(settings: SiteSettings, seed: int) -> Share | None:
    if settings.share is None:
        return None
    client, clients = map(int, settings.share.split("/"))
    return Share(client, clients, seed)


def read_data(settings: SiteSettings) -> str:
    """Load the site's data as if it were the only site, and say what it holds."""
    data, share = own_data(settings), share_of(settings, seed=0)
    schema = agree({settings.name: describe_site(data, share)}, data.declared_schema()).schema
    dataset = load_site(data, schema, share)
    sizes = f"{len(dataset.train.labels)} + {len(dataset.test.labels)} examples"
    return "; ".join([f"{sizes} of shape {schema.shape}, {dataset.classes} classes", *schema.notes])
