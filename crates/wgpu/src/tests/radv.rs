//! Compiles shaders for an AMD GPU that is not there. Mesa's RADV pretends to be the family that
//! `RADV_FORCE_FAMILY` names, but wgpu cannot open that device, so this does its part.

use ash::vk;
use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};

use crate::shader::ShaderSource;

const AMD: u32 = 0x1002;

pub struct Radv {
    /// Keeps the driver loaded.
    _entry: ash::Entry,
    device: ash::Device,
}

/// With the checks that wgpu adds to our shaders on this driver.
fn spirv(text: &str) -> Vec<u32> {
    let module = naga::front::wgsl::parse_str(text).unwrap();
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
    let options = spv::Options {
        lang_version: (1, 6),
        bounds_check_policies: BoundsCheckPolicies {
            index: BoundsCheckPolicy::Restrict,
            // The device checks these itself, as `robust_buffer_access2` asks.
            buffer: BoundsCheckPolicy::Unchecked,
            ..Default::default()
        },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: true,
        ..Default::default()
    };
    spv::write_vec(&module, &info.unwrap(), &options, None).unwrap()
}

impl Radv {
    pub fn open() -> Self {
        // SAFETY: this is the system's Vulkan loader.
        let entry = unsafe { ash::Entry::load() }.expect("a Vulkan loader");
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
        let wanted = vk::InstanceCreateInfo::default().application_info(&application);
        // SAFETY: the description is complete, and the instance is never destroyed.
        let instance = unsafe { entry.create_instance(&wanted, None) }.unwrap();
        // SAFETY: the instance is alive, and so are the devices that it lists.
        let physical = unsafe {
            let mut all = instance.enumerate_physical_devices().unwrap().into_iter();
            all.find(|&one| instance.get_physical_device_properties(one).vendor_id == AMD)
        };
        let physical = physical.expect("Mesa's RADV");

        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let extensions = [ash::ext::robustness2::NAME.as_ptr()];
        let features =
            vk::PhysicalDeviceFeatures::default().robust_buffer_access(true).shader_int16(true);
        let mut robustness =
            vk::PhysicalDeviceRobustness2FeaturesEXT::default().robust_buffer_access2(true);
        let wanted = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .enabled_features(&features)
            .push_next(&mut robustness);
        // SAFETY: RADV has that queue, that extension and those features.
        let device = unsafe { instance.create_device(physical, &wanted, None) }.unwrap();
        Self { _entry: entry, device }
    }

    fn group(&self, kinds: &[vk::DescriptorType]) -> vk::DescriptorSetLayout {
        let binding = |(number, &kind)| {
            vk::DescriptorSetLayoutBinding::default()
                .binding(number)
                .descriptor_type(kind)
                .descriptor_count(1)
                .stage_flags(vk::ShaderStageFlags::COMPUTE)
        };
        let bindings: Vec<_> = (0..).zip(kinds).map(binding).collect();
        let wanted = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        // SAFETY: the bindings have distinct numbers.
        unsafe { self.device.create_descriptor_set_layout(&wanted, None) }.unwrap()
    }

    /// `RADV_DEBUG` says what the driver prints about it.
    pub fn compile(&self, source: &ShaderSource) {
        let storage = vk::DescriptorType::STORAGE_BUFFER;
        let groups = [
            self.group(&[vk::DescriptorType::UNIFORM_BUFFER_DYNAMIC, storage]),
            self.group(&vec![storage; source.writable.len()]),
        ];
        let code = spirv(&source.link().0);
        let module = vk::ShaderModuleCreateInfo::default().code(&code);
        let layout = vk::PipelineLayoutCreateInfo::default().set_layouts(&groups);
        // SAFETY: naga has validated the shader, and the layout has every binding that it uses.
        unsafe {
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(self.device.create_shader_module(&module, None).unwrap())
                .name(c"main");
            let layout = self.device.create_pipeline_layout(&layout, None).unwrap();
            let wanted = vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout);
            self.device
                .create_compute_pipelines(vk::PipelineCache::null(), &[wanted], None)
                .unwrap();
        }
    }
}
