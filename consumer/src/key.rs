use std::fmt;
use std::sync::Arc;

use crate::{Delivery, Failure, Payload, Raw};

type Extract = dyn Fn(&Delivery<Raw>) -> Result<String, Failure> + Send + Sync;

/// What makes two messages the same: the id, unless the user names a business key.
#[derive(Clone, Default)]
pub(crate) struct Key(Option<Arc<Extract>>);

impl Key {
    pub fn extracted<T: Payload, K: ToString>(
        extract: impl Fn(&Delivery<T>) -> K + Send + Sync + 'static,
    ) -> Self {
        Self(Some(Arc::new(move |delivery| Ok(extract(&delivery.clone().decode()?).to_string()))))
    }

    /// `None` if it is empty, which must not make all such messages one.
    pub fn of(&self, delivery: &Delivery<Raw>) -> Result<Option<String>, Failure> {
        let key = match &self.0 {
            Some(extract) => extract(delivery)?,
            None => delivery.message().id.clone(),
        };
        Ok(Some(key).filter(|key| !key.is_empty()))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "business key" } else { "message id" })
    }
}
