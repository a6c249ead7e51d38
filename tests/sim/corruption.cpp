#include "corruption.h"

#include "allocation.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <cxxabi.h>
#include <dlfcn.h>
#include <fstream>
#include <link.h>

namespace sim {
namespace {

constexpr size_t WINDOW_BYTES = 64 << 10;

template <class T> std::vector<T> read_array(std::ifstream &file, size_t offset, size_t bytes) {
    std::vector<T> items(bytes / sizeof(T));
    file.seekg(static_cast<std::streamoff>(offset));
    file.read(reinterpret_cast<char *>(items.data()), static_cast<std::streamsize>(bytes));
    return items;
}

/* Kernels are local to their files, so only the program's own symbol table names them. */
std::string find_symbol(const void *code) {
    Dl_info info;
    link_map *program = nullptr;
    dladdr1(code, &info, reinterpret_cast<void **>(&program), RTLD_DL_LINKMAP);
    std::ifstream file("/proc/self/exe", std::ios::binary);
    Elf64_Ehdr header = read_array<Elf64_Ehdr>(file, 0, sizeof header)[0];
    auto sections =
        read_array<Elf64_Shdr>(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    for (const Elf64_Shdr &table : sections) {
        if (table.sh_type != SHT_SYMTAB)
            continue;
        const Elf64_Shdr &names = sections[table.sh_link];
        for (const Elf64_Sym &symbol : read_array<Elf64_Sym>(file, table.sh_offset, table.sh_size))
            if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC &&
                program->l_addr + symbol.st_value == reinterpret_cast<uintptr_t>(code))
                return &read_array<char>(file, names.sh_offset, names.sh_size)[symbol.st_name];
    }
    die("a kernel has no name: the program is stripped");
}

const std::string &declaration_of(const void *code) {
    static auto &declarations = *new std::map<const void *, std::string>;
    if (!declarations.count(code)) {
        char *text = abi::__cxa_demangle(find_symbol(code).c_str(), nullptr, nullptr, nullptr);
        declarations[code] = text;
        free(text);
    }
    return declarations[code];
}

bool is_named(const std::string &declaration, const std::string &name) {
    return declaration.find("::" + name + "(") != std::string::npos ||
           declaration.find("::" + name + "<") != std::string::npos;
}

float size_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return std::isnormal(value) ? std::fabs(value) : 0;
}

} // namespace

Corruption::Corruption(const Kernel &kernel, bool captured,
                       std::initializer_list<Argument> arguments) {
    const KernelFault &fault = machine().kernel_fault;
    if (!fault.flipped_bits)
        return;
    const std::string &declaration = declaration_of(kernel.code);
    if (!fault.name.empty() && !is_named(declaration, fault.name))
        return;
    std::vector<const void *> addresses;
    for (const Argument &argument : arguments)
        addresses.push_back(argument.address);
    sim_launch launch = {
        declaration.c_str(), kernel.device, {kernel.grid.x, kernel.grid.y, kernel.grid.z},
        kernel.early,        captured,      addresses.data()};
    if (fault.applies && !fault.applies(&launch))
        return;
    flipped_bits = fault.flipped_bits;
    for (const Argument &argument : arguments)
        for (size_t at = 0; at + sizeof(char *) <= argument.bytes; at += sizeof(char *)) {
            char *pointer;
            memcpy(static_cast<void *>(&pointer), static_cast<const char *>(argument.address) + at,
                   sizeof pointer);
            add_window(pointer, kernel.device);
        }
}

void Corruption::add_window(char *pointer, int device) {
    const Allocation *home = find_allocation(pointer);
    if (!home || home->freed || home->device != device || pointer < home->start ||
        pointer >= home->start + home->bytes || (pointer - home->start) % sizeof(uint32_t) != 0)
        return;
    size_t bytes = std::min<size_t>(WINDOW_BYTES, home->start + home->bytes - pointer);
    windows[reinterpret_cast<uint32_t *>(pointer)].resize(bytes / sizeof(uint32_t));
}

void Corruption::before_run() {
    for (auto &[words, before] : windows)
        std::copy_n(words, before.size(), before.begin());
}

void Corruption::after_run() {
    for (auto window = windows.begin(); window != windows.end();) {
        const auto &[words, before] = *window++;
        const uint32_t *next = window == windows.end() ? nullptr : window->first;
        uint32_t *largest = nullptr;
        for (size_t i = 0; i < before.size() && words + i != next; i++)
            if (words[i] != before[i] && size_of(words[i]) > (largest ? size_of(*largest) : 0))
                largest = words + i;
        if (largest) {
            *largest ^= flipped_bits;
            machine().trace.faults++;
        }
    }
}

} // namespace sim

void sim_corrupt_kernels(const char *name, bool (*applies)(const sim_launch *launch),
                         uint32_t flipped_bits) {
    std::lock_guard lock(sim::machine().mutex);
    sim::machine().kernel_fault = {name ? name : "", applies, flipped_bits};
}
