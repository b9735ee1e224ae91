//! Keeps an admission policy in the guest that refuses nodes joining below the floor.

mod arming;
mod guard;
mod installation;
mod policy;

use std::convert::Infallible;

use futures::future::LocalBoxFuture;
use plimsoll_api::Version;

use self::guard::Guard;
use self::installation::Installation;
use super::{Context, GuestController};
use crate::k8s::{Client, Error, Key, Selector};
use crate::mode::{ENFORCEMENT_CONTROLLER, Enforcement};

pub struct Enforcer {
    pub default: Enforcement,
}

#[derive(Clone, PartialEq)]
struct Request {
    floor: Version,
    action: Enforcement,
    exclude: Option<Selector>,
}

impl GuestController for Enforcer {
    fn name(&self) -> &'static str {
        ENFORCEMENT_CONTROLLER
    }

    fn run(&self, mut context: Context) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(async move {
            let mut guard = Guard::new(context.clone());
            let mut request = self.next_request(&mut context, None).await;
            loop {
                request = tokio::select! {
                    biased;
                    next = self.next_request(&mut context, Some(&request)) => next,
                    never = guard.serve(request.as_ref()) => return never,
                };
            }
        })
    }

    fn withdraw<'a>(&'a self, guest: &'a Client, cluster: &'a Key) -> LocalBoxFuture<'a, Result<(), Error>> {
        Box::pin(async { Installation::of(cluster, guest).remove().await })
    }
}

impl Enforcer {
    /// Waits for usable settings that differ from `current`. `None` asks for no policy.
    async fn next_request(
        &self,
        context: &mut Context,
        current: Option<&Option<Request>>,
    ) -> Option<Request> {
        let mode = context.mode;
        let request = context.hcp.until(|hcp| {
            let settings = mode.control_plane_settings(&hcp?.object);
            let request = match settings.enforcement.ok()?.unwrap_or(self.default) {
                // Before the floor is read: Off must work even while that is invalid.
                Enforcement::Off => None,
                action => {
                    let exclude = settings.guest.ok()?.exclude;
                    settings.floor.ok()?.map(|floor| Request { floor, action, exclude })
                }
            };
            (Some(&request) != current).then_some(request)
        });
        request.await
    }
}
