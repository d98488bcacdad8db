// NVRTC, by way of the host's compiler. Undefined behaviour in a kernel, such as a misaligned
// vector or an overflowing index, becomes a trap. HEADERS is the folder that holds `kernel.h`.

#include <nvrtc.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

#include "emulator.h"

struct _nvrtcProgram { std::string source, log, image; };

static std::string contents(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

const char* nvrtcGetErrorString(nvrtcResult) { return "an emulated error"; }
// No real NVRTC has this version, so the two never share an entry in the cache.
nvrtcResult nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 999, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return *count = 2, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetSupportedArchs(int* list) { return list[0] = 75, list[1] = 90, NVRTC_SUCCESS; }
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return delete *program, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram p, size_t* size) { return *size = p->log.size() + 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram p, char* to) { return strcpy(to, p->log.c_str()), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram p, size_t* size) { return *size = p->image.size(), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram p, char* to) { return p->image.copy(to, p->image.size()), NVRTC_SUCCESS; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int, const char* const*,
                               const char* const*) {
    *program = new _nvrtcProgram{source};
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
    int architecture = 0;
    for (int i = 0; i < count; i++) sscanf(options[i], "--gpu-architecture=sm_%d", &architecture);
    REQUIRE(architecture > 0);

    char name[] = "/tmp/rushlight-kernel-XXXXXX";
    REQUIRE(mkdtemp(name));
    const std::string folder = name;
    std::ofstream(folder + "/kernel.cpp") << program->source;
    const std::string command =
        "cd " + folder + " && exec g++ -std=c++17 -w -pipe -shared -fPIC -nostdlib -fvisibility=hidden "
        "-fno-exceptions -fno-asynchronous-unwind-tables -fno-threadsafe-statics -ffp-contract=off "
        "-fsanitize=alignment,bounds,signed-integer-overflow,integer-divide-by-zero "
        "-fsanitize-undefined-trap-on-error -include '" HEADERS "/kernel.h' "
        "-D__CUDA_ARCH__=" + std::to_string(architecture * 10) + " kernel.cpp -o kernel.so 2>log";
    const int status = system(command.c_str());
    program->log = contents(folder + "/log");
    const std::string library = contents(folder + "/kernel.so");
    const size_t bytes = library.size();
    program->image = std::string((const char*)&bytes, sizeof bytes) + library;
    std::filesystem::remove_all(folder);
    return status == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}
