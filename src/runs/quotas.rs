//! Keeps what each harness's CLI has reported of its subscription.

use crate::harness::Harness;
use crate::model::Failure;

pub struct Quotas;

impl Quotas {
    pub(super) async fn check_overage(&self, _: &Harness) -> Result<(), Failure> {
        Ok(())
    }
}
