//! Refuses to delete the last serving copy of a protected host.

use std::time::Duration;

use fleetgate_shared::{
    annotation::PROTECT, host_naming::Host, kubernetes::client, route_kind::RouteKind, scope::Scope,
};
use jiff::Timestamp;
use kube::ResourceExt;
use plan::protection::{self, Outcome};
use tokio::time::{sleep, timeout};

use super::{
    Admission,
    guard::API_DEADLINE,
    review::{Request, Verdict},
};

/// Time for the replica to learn of a deletion or a terminating namespace just before this call.
const SETTLE: Duration = Duration::from_millis(500);

impl Admission {
    pub(super) async fn decide_deletion<K: RouteKind>(
        &self,
        cluster: &str,
        scope: &Scope,
        request: Request<K>,
    ) -> Verdict {
        let protected = request.old_object.filter(|route| {
            route.annotations().get(PROTECT).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
        });
        let host_of =
            |route: &K| route.current_host(scope).or_else(|| Some(route.current_claim(scope)?.host));
        let Some((host, uid)) = protected.and_then(|route| host_of(&route).zip(route.uid())) else {
            return Verdict::allow(Vec::new());
        };
        sleep(SETTLE).await;
        let checked = self.is_last(cluster, &host, &uid, request.dry_run.unwrap_or(false));
        let cause = match timeout(API_DEADLINE, checked).await {
            Ok(Ok(false)) => return Verdict::allow(Vec::new()),
            Ok(Ok(true)) => format!("this is the last serving copy of the protected host {host}"),
            Ok(Err(_)) | Err(_) => {
                format!("the hub cannot make sure that another copy serves the protected host {host}")
            }
        };
        Verdict::Refuse(format!(
            "{cause}. To delete it anyway, first remove the annotation {PROTECT} from it"
        ))
    }

    async fn is_last(&self, cluster: &str, host: &Host, uid: &str, dry_run: bool) -> kube::Result<bool> {
        loop {
            let known = self.index.host(host);
            let Some(record) = known.record.filter(|_| self.index.has_route(host, cluster, uid)) else {
                return Ok(false);
            };
            let noted = match protection::of_deleting(uid, &known.plan, &record, Timestamp::now()) {
                Outcome::Last => return Ok(true),
                Outcome::OneOfSeveral(noted) if !dry_run => noted,
                Outcome::OneOfSeveral(_) | Outcome::NotServing => return Ok(false),
            };
            match self.writer.put(*noted).await {
                Err(error) if client::is_conflict(&error) => sleep(Duration::from_millis(20)).await,
                written => return written.map(|()| false),
            }
        }
    }
}
