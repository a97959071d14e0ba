use std::collections::BTreeMap;
use std::time::Duration;

use crate::faults::Blow;
use crate::footprint::Footprint;
use surehop_ledger::{History, Violation};

const VIOLATIONS_SHOWN: usize = 20;

#[derive(Default)]
pub struct Report {
    recoveries: BTreeMap<String, Vec<f64>>,
    pub footprints: Vec<Footprint>,
}

impl Report {
    pub fn recovered(&mut self, blow: Blow, after: Duration) {
        let names: Vec<_> = blow.faults().map(|fault| format!("{fault:?}")).collect();
        let (both, seconds) = (names.join(" + "), after.as_secs_f64());
        println!("{both:<44} a new message had its effect {seconds:.1} s after its end");
        names.into_iter().for_each(|name| self.recoveries.entry(name).or_default().push(seconds));
    }

    pub fn print(&self, history: &History, violations: &[Violation], deliveries: u64) {
        println!("\n{:<22} times  longest recovery", "fault");
        for (fault, times) in &self.recoveries {
            println!(
                "{fault:<22} {:>5}  {:.1} s",
                times.len(),
                times.iter().copied().fold(0.0, f64::max)
            );
        }
        let (committed, effects) = (history.committed().count(), history.effects.len());
        let [first, last] = Footprint::first_and_last(&self.footprints);
        println!("\nfaults:       {}", self.recoveries.values().map(Vec::len).sum::<usize>());
        println!(
            "committed:    {committed}, and {} rolled back",
            history.written.len() - committed
        );
        println!("effects:      {effects}");
        println!(
            "duplicates:   {} that reached a consumer's inbox",
            deliveries.saturating_sub(effects as u64)
        );
        println!("held earlier: {first}\nheld later:   {last}");
        println!("violations:   {}", violations.len());
        violations.iter().take(VIOLATIONS_SHOWN).for_each(|violation| println!("  {violation:?}"));
    }
}
