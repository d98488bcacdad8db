// Eight values to a thread.

KERNEL(a) {
    const idx at = thread_number() * OCTET;
    if (at < a.count) store_wide<Packed>(a.y + at, 1, decode(a.blocks, at));
}
