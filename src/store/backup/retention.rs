//! Restarts the retention of what an older copy of the database holds.

use rusqlite::Connection;

use crate::model::{Timestamp, now};
use crate::store::query::Query;

/// What looks long idle in a copy may have been used since, and the first sweep would delete its files. The copy can
/// have any schema.
pub fn restart(copy: &Connection) -> rusqlite::Result<()> {
    let has = |table: &str, column: &str| copy.column_exists(None, table, column);
    let of_bridge = |column: &str| match has("bridge", column)? {
        true => copy.one(&format!("SELECT {column} FROM bridge"), [], |row| row.get::<_, Timestamp>(0)),
        false => Ok(0),
    };
    // The steady time of a daemon that starts with this copy.
    let steady_now = now().saturating_add(of_bridge("clock_skew")?).max(of_bridge("swept_at")?);

    // A migration fills `idle_since` from `last_used_at`. It also says which session is the latest, so the order stays.
    let idle_since = if has("sessions", "idle_since")? { "idle_since" } else { "last_used_at" };
    let sql = format!(
        "UPDATE sessions SET {idle_since} = ? - place
         FROM (SELECT num, row_number() OVER (ORDER BY {idle_since} DESC, num DESC) AS place FROM sessions) AS ranked
         WHERE ranked.num = sessions.num"
    );
    copy.run(&sql, [steady_now])?;
    for (table, column) in [("terminals", "active_at"), ("stray_workspaces", "found_at")] {
        if has(table, column)? {
            copy.run(&format!("UPDATE {table} SET {column} = ?"), [steady_now])?;
        }
    }
    Ok(())
}
