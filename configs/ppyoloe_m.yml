_BASE_: [ppyoloe_s.yml]
pretrain_weights: https://paddledet.bj.bcebos.com/models/ppyoloe_plus_crn_m_80e_coco.pdparams
depth_mult: 0.67
width_mult: 0.75
auto_size: {in_one_minute: 170}
