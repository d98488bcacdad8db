# One line of JSON, from a program's sizes, the host's losses and what the program printed.

part == "size" && FNR == 2 { flash = $1 + $2; statics = $2 + $3 }
part == "host" { host[++epochs] = $2 }
part == "chip" && $1 == "loss" {
    loss = $2
    gap = loss - host[++seen]
    if (gap < 0) gap = -gap
    if (gap > widest) widest = gap
}
part == "chip" && $1 == "right" { accuracy = $2 / $4 }
part == "chip" && $1 == "heap" { heap = $2 }
part == "chip" && $1 == "stack" { stack = $2 }

function expect(holds, what) {
    if (!holds) { print name ": " what > "/dev/stderr"; failed = 1 }
}

END {
    ram = statics + heap + stack
    printf "{\"name\": \"%s\", \"accuracy\": %.4f, \"flash_bytes\": %d, \"ram_bytes\": %d, ", name, accuracy, flash, ram
    printf "\"static_bytes\": %d, \"heap_bytes\": %d, \"stack_bytes\": %d, ", statics, heap, stack
    printf "\"loss\": %.6f, \"host_loss\": %.6f, \"widest_gap\": %.6f}\n", loss, host[epochs], widest
    expect(accuracy >= 0.9, "the accuracy is under 90%")
    expect(flash <= flash_budget, "it takes more than " flash_budget " bytes of flash")
    expect(ram <= ram_budget, "it takes more than " ram_budget " bytes of RAM")
    expect(stack > 0 && stack < 16 * 1024, "the stack outgrew its room, or was not measured")
    expect(epochs > 0 && seen == epochs && widest <= 1e-4, "its losses are not the host's")
    exit failed
}
