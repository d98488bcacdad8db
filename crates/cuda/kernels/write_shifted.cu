// Writes one piece to a region whose position is only known on the device.

KERNEL(a) {
    const idx point = thread_number();
    if (!check_index(a.state, *a.shift, a.size) || point >= a.walk.count) return;
    const auto at = a.walk.at(point);
    T* y = a.y + at.offset[0] + (idx)*a.shift * a.stride;
    const T piece = a.piece[at.offset[1]];
    *y = a.add ? narrow<T>(add(widen(*y), widen(piece))) : piece;
}
