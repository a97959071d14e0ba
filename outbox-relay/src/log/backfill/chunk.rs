//! Reads the next rows of a table.

use surehop_migrations::internal::{Row, Session, Statement};

use super::request::Condition;
use super::shape::{KeyRange, Shape};
use crate::log::capture::Capture;
use crate::log::change::Image;
use crate::log::{LogProblem, Result};

const MOST_BYTES: i64 = 4 << 20;
/// In a chunk's row, the key follows the column that says whether the row is picked.
const FIRST_KEY_COLUMN: usize = 1;

#[derive(Default)]
pub(super) struct Chunk {
    /// Those that meet the conditions.
    pub rows: Vec<Image>,
    pub read: usize,
    /// `None` at the table's end.
    pub rest: Option<KeyRange>,
}

pub(super) struct Source<'a> {
    pub session: &'a mut Session,
    pub shape: &'a Shape,
    pub capture: &'a Capture,
    pub conditions: &'a [Condition],
}

impl Source<'_> {
    /// Begins anew if there is no `range` yet, or if the table's key or its order has changed.
    pub async fn read(&mut self, range: Option<KeyRange>, limit: usize) -> Result<Chunk> {
        self.session.begin().await?;
        let chunk = self.read_in_transaction(range, limit).await;
        let ended = self.session.roll_back().await;
        chunk.and_then(|chunk| Ok(ended.map(|()| chunk)?))
    }

    async fn read_in_transaction(
        &mut self,
        range: Option<KeyRange>,
        limit: usize,
    ) -> Result<Chunk> {
        self.session.execute(Statement::once(&self.shape.settings)).await?;
        let range = match range.filter(|range| range.is_of(self.shape)) {
            Some(range) => range,
            None => match self.session.query(self.shape.last_key()).await?.pop() {
                Some(last) => KeyRange {
                    columns: self.shape.key.clone(),
                    order: None,
                    after: None,
                    last: self.key_in(&*last, 0)?,
                },
                None => return Ok(Chunk::default()),
            },
        };
        let limit = self.how_many_fit(&range, limit).await?;
        let query = self.shape.rows(self.capture, self.conditions, &range, limit)?;
        let found = self.session.query(query).await?;
        // A key whose text is not exact would end the backfill early, or never.
        let key_is_inexact = match found.last() {
            Some(last) => self.key_in(&**last, FIRST_KEY_COLUMN).ok() == range.after,
            // The first read must at least find the row that has the last key.
            None => range.after.is_none(),
        };
        if key_is_inexact {
            let found = format!("a row of {} is not found by its primary key", self.shape.table);
            return Err(LogProblem::new(found, "if that lasts, give the key another type").into());
        }
        let mut chunk = Chunk { read: found.len(), ..Chunk::default() };
        for row in &found {
            let is_picked = row.integer(0)? == 1;
            if is_picked {
                chunk.rows.push(self.image(&**row)?);
            }
        }
        if let Some(last) = found.get(limit - 1) {
            chunk.rest = Some(KeyRange {
                after: Some(self.key_in(&**last, FIRST_KEY_COLUMN)?),
                order: Some(self.shape.key_order.clone()),
                ..range
            });
        }
        Ok(chunk)
    }

    /// At least 1, however large it is.
    async fn how_many_fit(&mut self, range: &KeyRange, limit: usize) -> Result<usize> {
        let Some(query) = self.shape.sizes(self.capture, range, limit) else { return Ok(limit) };
        let mut bytes = 0;
        let is_too_much = |size: &i64| {
            bytes += size;
            bytes > MOST_BYTES
        };
        let sizes = self.session.integers(query).await?;
        let fitting = sizes.iter().position(is_too_much).unwrap_or(limit);
        Ok(fitting.max(1))
    }

    /// The key whose columns begin at `first`.
    fn key_in(&self, row: &dyn Row, first: usize) -> Result<Vec<String>> {
        let mut key = Vec::new();
        for (name, index) in self.shape.key.iter().zip(first..) {
            let Ok(text) = str::from_utf8(row.bytes(index)?.unwrap_or_default()) else {
                return Err(
                    LogProblem::unreadable(&self.shape.table, name, "it is not UTF-8").into()
                );
            };
            key.push(text.to_owned());
        }
        Ok(key)
    }

    fn image(&self, row: &dyn Row) -> Result<Image> {
        let mut image = Image::new();
        let after_the_key = FIRST_KEY_COLUMN + self.shape.key.len();
        for (column, index) in self.shape.sent_columns(self.capture).zip(after_the_key..) {
            let value = row.bytes(index)?.map(&column.read).transpose();
            let value = value
                .map_err(|why| LogProblem::unreadable(&self.shape.table, &column.name, &why))?;
            image.insert(column.name.clone(), value.unwrap_or_default());
        }
        Ok(image)
    }
}
