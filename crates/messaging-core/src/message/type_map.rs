use std::any::{Any, TypeId};
use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

const BUCKETS: usize = 256;

/// One value per type, never removed. Reading writes to no shared memory, so publishing threads do not contend.
pub(super) struct TypeMap(Box<[Link; BUCKETS]>);

type Link = OnceLock<Box<Node>>;

struct Node {
    value: Box<dyn Any + Send + Sync>,
    next: Link,
}

impl TypeMap {
    pub(super) fn new() -> Self {
        Self(Box::new([const { Link::new() }; BUCKETS]))
    }

    #[inline]
    pub(super) fn get<T: Any>(&self) -> Option<&T> {
        let mut node = self.bucket(TypeId::of::<T>()).get()?;
        loop {
            match node.value.downcast_ref() {
                Some(value) => return Some(value),
                None => node = node.next.get()?,
            }
        }
    }

    /// Gives the value of type `T`, which is `value` unless there was one already.
    pub(super) fn get_or_insert<T: Any + Send + Sync>(&self, value: impl Fn() -> T) -> &T {
        let mut link = self.bucket(TypeId::of::<T>());
        loop {
            let node = link.get_or_init(|| Box::new(Node { value: Box::new(value()), next: Link::new() }));
            match node.value.downcast_ref() {
                Some(value) => return value,
                None => link = &node.next,
            }
        }
    }

    #[inline]
    fn bucket(&self, id: TypeId) -> &Link {
        let mut hasher = XorBytes(0);
        id.hash(&mut hasher);
        &self.0[usize::from(hasher.0)]
    }
}

/// A `TypeId` is a hash already, so folding it into a byte is enough.
struct XorBytes(u8);

impl Hasher for XorBytes {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |folded, byte| folded ^ byte);
    }

    fn finish(&self) -> u64 {
        self.0.into()
    }
}
