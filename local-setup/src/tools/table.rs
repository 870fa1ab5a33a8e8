//! Which version of each program, and where it comes from.

use std::env::consts::{ARCH, OS};

use anyhow::{Result, bail};

use super::release::Release;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Tool {
    KubeApiserver,
    Etcd,
    Kubectl,
    Traefik,
    Helm,
    /// Its post-renderers are programs, where Helm 4's are plugins.
    Helm3,
    Kustomize,
    /// One program that is also each of Argo CD's servers.
    Argocd,
    Redis,
    Opentofu,
    /// OpenTofu's and Terraform's: the program from conda-forge, or else its maker's `.zip`.
    KubernetesProvider,
    Kind,
    Crane,
    /// Docker's plugin, which also runs as a program of its own.
    Buildx,
    Cosign,
    /// Writes SBOMs.
    Syft,
    Actionlint,
    Shellcheck,
    /// BIND.
    Named,
    Unbound,
    /// The ACME server.
    Pebble,
    /// A stand-in for AWS.
    Moto,
    CargoDeny,
    Promtool,
    Dnsperf,
    Gdnsd,
    /// With the Chromium that it drives, which is `usr/lib/chromium/chromium` in the same cache entry.
    Chromedriver,
    /// For its library, which gives a process another clock.
    Faketime,
}

pub(super) struct Pin {
    pub(super) program: String,
    pub(super) source: Source,
}

pub(super) enum Source {
    Conda {
        /// `package=version` on conda-forge.
        package: String,
        /// Where the package puts the program.
        directory: String,
        /// The upstream release, for machines without conda. `None` if upstream has no binary with a checksum.
        release: Option<Release>,
    },
    /// Packages, separated by spaces, in the versions that the system's archive has.
    Debian(&'static str),
    /// pip's requirements.
    Python(&'static [&'static str]),
}

/// Minor version, conda-forge's patch release, envtest's patch release. The first is the default.
const KUBERNETES: [(&str, &str, &str); 5] = [
    ("1.34", "1.34.3", "1.34.1"),
    ("1.33", "1.33.4", "1.33.0"),
    ("1.32", "1.32.3", "1.32.0"),
    ("1.31", "1.31.4", "1.31.0"),
    ("1.30", "1.30.3", "1.30.0"),
];

impl Tool {
    pub(super) fn pin(self, kubernetes: Option<&str>) -> Result<Pin> {
        let (conda_patch, envtest_patch) = patch_releases(kubernetes.unwrap_or(KUBERNETES[0].0))?;
        let os = if OS == "macos" { "darwin" } else { OS };
        let arch = match ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let envtest = |program: &str| {
            let (repository, v) = ("kubernetes-sigs/controller-tools", envtest_patch);
            Release {
                url: github(repository, &format!("envtest-v{v}/envtest-v{v}-{os}-{arch}.tar.gz")),
                checksums: format!(
                    "https://raw.githubusercontent.com/{repository}/HEAD/envtest-releases.yaml"
                ),
                member: Some(format!("controller-tools/envtest/{program}")),
            }
        };
        let goreleaser = |owner: &str, program: &str, v: &str| {
            let stem = github(&format!("{owner}/{program}"), &format!("v{v}/{program}_{v}"));
            let (url, checksums) = (format!("{stem}_{os}_{arch}.tar.gz"), format!("{stem}_checksums.txt"));
            Release { url, checksums, member: Some(program.into()) }
        };
        let pin = |program: &str, package: &str, version: &str, release| Pin {
            program: program.into(),
            source: Source::Conda {
                package: format!("{package}={version}"),
                directory: "bin".into(),
                release,
            },
        };
        let debian =
            |program: &str, packages| Pin { program: program.into(), source: Source::Debian(packages) };
        let helm = |v: &str| {
            let url = format!("https://get.helm.sh/helm-v{v}-{os}-{arch}.tar.gz");
            let (checksums, member) = (format!("{url}.sha256sum"), Some(format!("{os}-{arch}/helm")));
            pin("helm", "kubernetes-helm", v, Some(Release { url, checksums, member }))
        };
        Ok(match self {
            Self::KubeApiserver => {
                pin("kube-apiserver", "kubernetes-server", conda_patch, Some(envtest("kube-apiserver")))
            }
            Self::Etcd => pin("etcd", "etcd", "3.4.16", Some(envtest("etcd"))),
            Self::Kubectl => pin("kubectl", "kubernetes-client", conda_patch, Some(envtest("kubectl"))),
            Self::Traefik => {
                let v = "3.7.1";
                let stem = github("traefik/traefik", &format!("v{v}/traefik_v{v}"));
                let (url, checksums) =
                    (format!("{stem}_{os}_{arch}.tar.gz"), format!("{stem}_checksums.txt"));
                pin("traefik", "traefik", v, Some(Release { url, checksums, member: Some("traefik".into()) }))
            }
            Self::Helm => helm("4.2.0"),
            Self::Helm3 => helm("3.19.0"),
            Self::Kustomize => {
                let v = "5.8.1";
                let base = github("kubernetes-sigs/kustomize", &format!("kustomize%2Fv{v}"));
                let url = format!("{base}/kustomize_v{v}_{os}_{arch}.tar.gz");
                let (checksums, member) = (format!("{base}/checksums.txt"), Some("kustomize".into()));
                pin("kustomize", "kustomize", v, Some(Release { url, checksums, member }))
            }
            Self::Argocd => {
                let v = "3.4.3";
                let base = github("argoproj/argo-cd", &format!("v{v}"));
                let (url, checksums) =
                    (format!("{base}/argocd-{os}-{arch}"), format!("{base}/cli_checksums.txt"));
                pin("argocd", "argocd-cli", v, Some(Release { url, checksums, member: None }))
            }
            Self::Redis => pin("redis-server", "redis-server", "7.2.11", None),
            Self::Opentofu => {
                let v = "1.11.5";
                let stem = github("opentofu/opentofu", &format!("v{v}/tofu_{v}"));
                let (url, checksums) = (format!("{stem}_{os}_{arch}.tar.gz"), format!("{stem}_SHA256SUMS"));
                pin("tofu", "opentofu", v, Some(Release { url, checksums, member: Some("tofu".into()) }))
            }
            Self::KubernetesProvider => {
                let (name, v) = ("terraform-provider-kubernetes", "3.1.0");
                let stem = format!("https://releases.hashicorp.com/{name}/{v}/{name}_{v}");
                let (url, checksums) = (format!("{stem}_{os}_{arch}.zip"), format!("{stem}_SHA256SUMS"));
                let source = Source::Conda {
                    package: format!("{name}={v}"),
                    directory: format!("plugins/registry.terraform.io/hashicorp/kubernetes/{v}/{os}_{arch}"),
                    release: Some(Release { url, checksums, member: None }),
                };
                Pin { program: format!("{name}_v{v}"), source }
            }
            Self::Kind => {
                let v = "0.31.0";
                let url = github("kubernetes-sigs/kind", &format!("v{v}/kind-{os}-{arch}"));
                let checksums = format!("{url}.sha256sum");
                pin("kind", "kubernetes-kind", v, Some(Release { url, checksums, member: None }))
            }
            Self::Crane => {
                let v = "0.21.6";
                let base = github("google/go-containerregistry", &format!("v{v}"));
                let os = if os == "darwin" { "Darwin" } else { "Linux" };
                let arch = if arch == "amd64" { "x86_64" } else { arch };
                let url = format!("{base}/go-containerregistry_{os}_{arch}.tar.gz");
                let (checksums, member) = (format!("{base}/checksums.txt"), Some("crane".into()));
                pin("crane", "crane", v, Some(Release { url, checksums, member }))
            }
            Self::Buildx => {
                let v = "0.17.1";
                let base = github("docker/buildx", &format!("v{v}"));
                let (url, checksums) =
                    (format!("{base}/buildx-v{v}.{os}-{arch}"), format!("{base}/checksums.txt"));
                pin("docker-buildx", "docker-buildx", v, Some(Release { url, checksums, member: None }))
            }
            Self::Cosign => {
                let v = "3.0.4";
                let stem = github("sigstore/cosign", &format!("v{v}/cosign"));
                let (url, checksums) = (format!("{stem}-{os}-{arch}"), format!("{stem}_checksums.txt"));
                pin("cosign", "cosign", v, Some(Release { url, checksums, member: None }))
            }
            Self::Syft => pin("syft", "syft", "1.44.0", Some(goreleaser("anchore", "syft", "1.44.0"))),
            Self::Actionlint => {
                pin("actionlint", "actionlint", "1.7.12", Some(goreleaser("rhysd", "actionlint", "1.7.12")))
            }
            Self::Shellcheck => pin("shellcheck", "shellcheck", "0.11.0", None),
            Self::CargoDeny => {
                let v = "0.19.0";
                let system = if os == "darwin" { "apple-darwin" } else { "unknown-linux-musl" };
                let stem = format!("cargo-deny-{v}-{ARCH}-{system}");
                let url = github("EmbarkStudios/cargo-deny", &format!("{v}/{stem}.tar.gz"));
                let (checksums, member) = (format!("{url}.sha256"), Some(format!("{stem}/cargo-deny")));
                pin("cargo-deny", "cargo-deny", v, Some(Release { url, checksums, member }))
            }
            Self::Named => debian("named", "bind9"),
            Self::Unbound => debian("unbound", "unbound"),
            Self::Pebble => debian("pebble", "pebble"),
            Self::Promtool => debian("promtool", "prometheus"),
            Self::Dnsperf => debian("dnsperf", "dnsperf"),
            Self::Gdnsd => debian("gdnsd", "gdnsd"),
            Self::Faketime => debian("faketime", "faketime libfaketime"),
            Self::Chromedriver => debian("chromedriver", "chromium-driver chromium"),
            // `moto[server]` would bring the libraries of every service that moto knows.
            Self::Moto => Pin {
                program: "moto_server".into(),
                source: Source::Python(&["moto==5.2.5", "flask~=3.1", "flask-cors~=6.0"]),
            },
        })
    }
}

fn github(repository: &str, asset: &str) -> String {
    format!("https://github.com/{repository}/releases/download/{asset}")
}

fn patch_releases(version: &str) -> Result<(&str, &str)> {
    if let Some((_, conda, envtest)) = KUBERNETES.iter().find(|(minor, ..)| *minor == version) {
        return Ok((conda, envtest));
    }
    if version.split('.').count() == 3 && version.split('.').all(|part| part.parse::<u16>().is_ok()) {
        return Ok((version, version));
    }
    let known = KUBERNETES.map(|(minor, ..)| minor).join(", ");
    bail!("KUBERNETES_VERSION is {version:?}: use one of {known}, or a full version such as 1.35.0")
}
