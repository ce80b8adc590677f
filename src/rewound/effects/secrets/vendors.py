"""How vendors' keys begin, and the addresses that hold one."""

from collections.abc import Iterable
from itertools import groupby
from re import escape

# Whatever follows one of these is a key.
SURE = [
    "sk_live_",
    "sk_test_",
    "sk_prod_",
    "rk_live_",
    "rk_test_",
    "rk_prod_",
    "whsec_",
    "sk-",
    "github_pat_",
    "glpat-",
    "AIza",
    "FLWSECK",
]
SURE += [f"gh{kind}_" for kind in "pousr"] + [f"xox{kind}-" for kind in "abeoprs"]
SURE += [f"gl{kind}-" for kind in ("agent", "cbt", "dt", "ffct", "ft", "imt", "oas", "ptt", "rt", "soat")]
# These may begin an ordinary name too, so what follows must look random.
LIKELY = {
    "1Password": "ops_eyJ",
    "Adobe": "p8e-",
    "age": "AGE-SECRET-KEY-",
    "Alibaba Cloud": "LTAI",
    "Amazon Bedrock": "ABSK bedrock-api-key-",
    "Artifactory": "AKCp cmVmd",
    "Atlassian": "ATATT",
    "Brevo": "xkeysib- xsmtpsib-",
    "Clojars": "CLOJARS_",
    "Cloudflare": "v1.0-",
    "Databricks": "dapi",
    "DigitalOcean": "doo_v1_ dop_v1_ dor_v1_",
    "Docker": "dckr_pat_",
    "Doppler": "dp.pt. dp.st.",
    "Duffel": "duffel_live_ duffel_test_",
    "Dynatrace": "dt0c01.",
    "EasyPost": "EZAK EZTK",
    "Fly.io": "fo1_ fm1a_ fm1r_ fm2_",
    "Frame.io": "fio-u-",
    "GitLab": "GR1348941",
    "Google": "ya29. GOCSPX-",
    "Grafana": "glc_ glsa_ eyJrIjoi",
    "Groq": "gsk_",
    "Harness": "pat. sat.",
    "Heroku": "HRKU-",
    "Hugging Face": "hf_ api_org_",
    "Infracost": "ico-",
    "Linear": "lin_api_",
    "Meta and Square": "EAAA EAAC EAAM sq0atp- sq0csp-",
    "Notion": "ntn_",
    "npm": "npm_",
    "Octopus Deploy": "API-",
    "OpenShift": "sha256~",
    "Perplexity": "pplx-",
    "PlanetScale": "pscale_",
    "Postman": "PMAK-",
    "Prefect": "pnu_",
    "Pulumi": "pul-",
    "PyPI": "pypi-",
    "ReadMe": "rdme_",
    "RubyGems": "rubygems_",
    "Scalingo": "tk-us-",
    "SendGrid": "SG.",
    "Sentry": "sntrys_ sntryu_",
    "SettleMint": "sm_aat_ sm_pat_ sm_sat_",
    "Shippo": "shippo_live_ shippo_test_",
    "Shopify": "shpat_ shpca_ shppa_ shpss_",
    "Slack": "xapp-",
    "Sourcegraph": "sgp_",
    "Vault": "hvb. hvs.",
}
LIKELY_PREFIXES = " ".join(LIKELY.values()).split()
# Keys that are known by their layout, each with a part that all of them have.
LAYOUTS = {
    r"A[KS]IA[A-Z0-9]{16}\b": "akia asia",
    r"A3-[A-Z0-9]{6}(?:-[A-Z0-9]{5,11}){4,5}\b": "a3-",  # 1Password
    r"pat[A-Za-z0-9]{14}\.[0-9a-f]{64}\b": "pat",  # Airtable
    r"[\w~.]{3}\dQ~[\w~.-]{31,34}": "q~",  # Microsoft Entra
    r"[A-Za-z0-9]{14}\.atlasv1\.[\w=-]{60,}+": ".atlasv1.",  # Terraform Cloud
    r"[A-Za-z0-9]{6}_[A-Za-z0-9]{29}_mmk\b": "_mmk",  # MaxMind
}


def any_of(words: Iterable[str]) -> str:
    """A regular expression in which words share their beginnings, which makes it many times faster."""
    ordered = sorted(set(words))
    if not ordered[0]:  # A word that begins the others says enough.
        return ""
    groups = groupby(ordered, lambda word: word[0])
    branches = [escape(first) + any_of(word[1:] for word in group) for first, group in groups]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"
