//! The demo's last part: a minor goes through three waves.

use anyhow::{Result, ensure};
use plimsoll_api::conditions::UPGRADE_WAVE_OPEN;
use plimsoll_testbed::objects::{self, HYPERSHIFT};
use plimsoll_testbed::{ApiServer, ServerOptions};
use serde_json::{Value, json};

use super::guard::tenant;
use super::{Demo, pooled_node, refusal, say};

const WAVES: [&str; 3] = ["dev", "staging", "prod"];
const SEQUENCE: &str = "/apis/plimsoll.dev/v1alpha1/upgradesequences/fleet";

impl Demo {
    pub(super) fn show_waves(&mut self) -> Result<()> {
        say("\n==> Three more clusters run 1.33, and an UpgradeSequence orders them: dev, staging, prod")?;
        let [mut dev, mut staging, mut prod] = self.add_clusters()?;
        let wave = |name: &str| json!({"name": name, "clusterSelector": {"matchLabels": {"env": name}}});
        let mut waves = WAVES.map(wave);
        waves[0]["soak"] = "12s".into();
        waves[2]["approvedUpTo"] = "1.33".into();
        let sequence = |waves: &[Value]| json!({"apiVersion": "plimsoll.dev/v1alpha1", "kind": "UpgradeSequence", "metadata": {"name": "fleet"}, "spec": {"waves": waves}});
        self.management.api().apply(&sequence(&waves))?;

        say("\n==> Someone raises prod to 1.34 first")?;
        self.show_refusal("prod", "waits for clusters/dev")?;

        say("\n==> dev is upgraded, and soaks")?;
        self.upgrade("dev", &mut dev)?;
        self.await_wave("staging", "Soaking")?;
        self.run_command(&["waves"])?;

        say("\n==> dev's node is rolled back, and then upgraded again")?;
        dev.api().set_kubelet("worker", "v1.33.5")?;
        self.show_event("SoakRestarted")?;
        dev.api().set_kubelet("worker", "v1.34.3")?;
        self.show_event("SoakEnded")?;

        say("\n==> staging is open, and is upgraded. prod still needs its approval")?;
        self.upgrade("staging", &mut staging)?;
        self.show_refusal("prod", "1.34. Its approvedUpTo")?;

        say("\n==> 1.34 is approved, and prod is upgraded")?;
        waves[2]["approvedUpTo"] = "1.34".into();
        self.management.api().apply(&sequence(&waves))?;
        self.upgrade("prod", &mut prod)?;
        let api = self.management.api();
        self.manager.wait_until("prod to finish", || {
            ensure!(api.get(SEQUENCE)?["status"]["waves"][2]["soakedUpTo"] == "1.34");
            Ok(())
        })?;
        self.other_guests.extend([dev, staging, prod]);
        self.run_command(&["waves", "--to", "1.34"])
    }

    fn add_clusters(&self) -> Result<[ApiServer; 3]> {
        let older = ServerOptions { flags: vec!["--emulated-version=1.33".into()], ..Default::default() };
        let [dev, staging, prod] = self.start_guests(WAVES, &older);
        let guests = [dev?, staging?, prod?];
        for (name, guest) in WAVES.into_iter().zip(&guests) {
            guest.api().create(&pooled_node("worker", "v1.33.5", "general"))?;
            self.management.api().create(&tenant(name, "v1.33.5"))?;
            self.add_kubeconfig(name, guest, json!({"env": name}))?;
        }
        Ok(guests)
    }

    /// As its provider would, once the guard has let the edit through.
    fn upgrade(&mut self, name: &str, guest: &mut ApiServer) -> Result<()> {
        let (api, raised) = (self.management.api(), tenant(name, "v1.34.3"));
        self.manager.wait_until("the wave to open", || api.patch(&objects::path(&raised), &raised))?;
        guest.restart_with(&[])?;
        guest.api().set_kubelet("worker", "v1.34.3").map(drop)
    }

    fn show_refusal(&mut self, name: &str, part: &str) -> Result<()> {
        let (api, raised) = (self.management.api(), tenant(name, "v1.34.3"));
        let message = self.manager.wait_until("the refusal", || {
            let message = refusal(api.patch(&format!("{}?dryRun=All", objects::path(&raised)), &raised))?;
            ensure!(message.contains(part), "{message}");
            Ok(message)
        })?;
        say(&format!("    {message}"))
    }

    fn await_wave(&mut self, name: &str, reason: &str) -> Result<()> {
        let api = self.management.api();
        self.manager.wait_until(reason, || {
            let hc = api.get(&format!("{HYPERSHIFT}/namespaces/clusters/hostedclusters/{name}"))?;
            let condition = objects::condition(&hc, UPGRADE_WAVE_OPEN);
            let says = condition["message"].as_str().is_some_and(|message| message.contains("1.34"));
            ensure!(condition["reason"] == reason && says, "{condition}");
            Ok(())
        })
    }

    /// Waits for an Event about dev and 1.34.
    fn show_event(&mut self, reason: &str) -> Result<()> {
        let api = self.management.api();
        let message = self.manager.wait_until(reason, || {
            let events =
                api.list(&format!("/api/v1/namespaces/default/events?fieldSelector=reason={reason}"))?;
            let mut messages = events.iter().filter_map(|event| event["message"].as_str());
            let found = messages.find(|message| message.starts_with("Wave dev") && message.contains("1.34"));
            found.map(str::to_owned).ok_or(anyhow::anyhow!("there is no such Event"))
        })?;
        say(&format!("    {reason}: {message}"))
    }
}
